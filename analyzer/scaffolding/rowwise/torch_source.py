"""Writes a formula as torch code, for a reference that cannot be lifted from a layer's source."""

from collections.abc import Collection

from iron_analyze.registry.formula import COMPARISONS, Formula
from iron_analyze.scaffolding.rendering import python_literal
from iron_analyze.scaffolding.rowwise.expressions import Names

_CALLS = {
    **{name: f"{{}}.{name}(-1, keepdim=True)" for name in ("sum", "mean")},
    "row_max": "{}.amax(-1, keepdim=True)",
    "row_min": "{}.amin(-1, keepdim=True)",
    "softmax": "{}.softmax(-1)",
    "where": "torch.where({} != 0, {}, {})",
    "gelu_tanh": 'F.gelu({}, approximate="tanh")',
    **{name: f"F.{name}({{}})" for name in ("softplus", "silu", "gelu")},
    **{
        name: f"F.{name}({{0}}, {{0}}.shape[-1:], eps={{1}})" for name in ("rms_norm", "layer_norm")
    },
}
_TAKE_TENSORS = {"where", "maximum", "minimum", "clamp"}


def torch_statements(formula: Formula, operands: Collection[str]) -> list[str]:
    """One assignment for each step, ending in a return. The operands have one shape."""
    names, like = Names(), next(iter(operands))
    texts: dict[Formula, str] = {}
    statements = []
    for part in formula.parts():
        if not part.arguments:
            texts[part] = part.name or python_literal(part.number)
            continue
        arguments = [texts[argument] for argument in part.arguments]
        constant = [not (a.arguments or a.name in operands) for a in part.arguments]
        if part.function in _TAKE_TENSORS or all(constant):
            pairs = zip(arguments, constant, strict=True)
            arguments = [f"torch.full_like({like}, {a})" if fixed else a for a, fixed in pairs]
        if part.function in COMPARISONS:
            text = f"({f' {part.function} '.join(arguments)}).to({like}.dtype)"
        elif not part.function.isidentifier():
            text = f" {part.function} ".join(f"({a})" if a[0] == "-" else a for a in arguments)
        elif part.function in _CALLS:
            text = _CALLS[part.function].format(*arguments)
            text += f".expand_as({like})" * ("keepdim" in text)
        else:
            text = f"torch.{part.function}({', '.join(arguments)})"
        texts[part] = names.of(part)
        statements.append(f"return {text}" if part == formula else f"{texts[part]} = {text}")
    return statements or [f"return {texts[formula]}"]
