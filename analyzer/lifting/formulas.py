"""Writes a formula with torch."""

from collections import Counter
from collections.abc import Mapping

from iron_analyze.registry.formula import COMPARISONS, DEFINITIONS, Formula, named, parse
from iron_analyze.scaffolding.rendering import python_literal

_SPELLINGS: Mapping[str, str] = {
    "sum": "{0}.sum(-1, keepdim=True)",
    "mean": "{0}.mean(-1, keepdim=True)",
    "row_max": "{0}.amax(-1, keepdim=True)",
    "row_min": "{0}.amin(-1, keepdim=True)",
    "swap_halves": "{0}.unflatten(-1, (2, -1)).flip(-2).flatten(-2)",
    "swap_pairs": "{0}.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)",
    "softmax": "{0}.softmax(-1)",
    "maximum": "{0}.clamp(min={1})",
    "minimum": "{0}.clamp(max={1})",
    "where": "torch.where({0} != 0, {1}, {2})",
    "gelu_tanh": 'F.gelu({0}, approximate="tanh")',
    "layer_norm": "F.layer_norm({0}, {0}.shape[-1:], eps={1})",
    **{name: f"F.{name}({{0}})" for name in ("silu", "gelu", "softplus")},
}
_IN_TORCH = ("rsqrt", "relu", "sigmoid")


def statements(formula: Formula, like: str, result: str = "return") -> list[str]:
    """Lines that end by giving the formula's value to `result`. `like` names a float tensor."""
    formula = _without_missing_functions(formula)
    readers = Counter(argument for part in formula.parts() for argument in part.arguments)
    lines: list[str] = []
    texts: dict[Formula, str] = {}
    for part in formula.parts():
        texts[part] = _text(part, [texts[argument] for argument in part.arguments], like)
        if part.arguments and readers[part] > 1:
            lines.append(f"step{len(lines) + 1} = {texts[part]}")
            texts[part] = f"step{len(lines)}"
    return [*lines, f"{result} {texts[formula]}"]


def _without_missing_functions(formula: Formula) -> Formula:
    arguments = tuple(map(_without_missing_functions, formula.arguments))
    if formula.function not in DEFINITIONS.keys() - {*_SPELLINGS, *_IN_TORCH}:
        return Formula(formula.function, arguments) if arguments else formula
    parameters, definition = DEFINITIONS[formula.function]
    bound = dict(zip(map(named, parameters), arguments, strict=True))
    return _without_missing_functions(parse(definition)).substitute(bound)


def _text(part: Formula, arguments: list[str], like: str) -> str:
    """Each step is in brackets; the caller passes the text through `ast` to drop most of them."""
    if not part.arguments:
        return part.name or f"({python_literal(part.number)})"
    if part.function in COMPARISONS:
        return f"({arguments[0]} {part.function} {arguments[1]}).type_as({like})"
    if not part.function.isidentifier():
        return f"({arguments[0]} {part.function} {arguments[1]})"
    # torch would make a float32 of two Python numbers, and has no methods on one.
    first = 1 if part.function == "where" else 0
    if part.arguments[first].is_number:
        arguments[first] = f"{like}.new_tensor({arguments[first]})"
    return _SPELLINGS.get(part.function, f"torch.{part.function}({{0}})").format(*arguments)
