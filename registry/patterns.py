"""Finds where a pattern, such as a kernel's formula, computes part of a larger formula."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from iron_analyze.registry.formula import (
    Formula,
    expand,
    instantiate,
    named,
    number,
    parse,
    reads_whole_rows,
)
from iron_analyze.registry.replay import same_function

MAX_OPERANDS = 6
MAX_PARAMETERS = 3
_MAX_CUTS = 64
_LARGEST_INNER_CUT = 4
_COMMON_PARAMETER_VALUES = (0.0, 1.0, -1.0, math.inf, -math.inf)


@dataclass(frozen=True)
class Pattern:
    """A formula whose `parameters` stand for numbers and whose other names stand for tensors."""

    formula: Formula
    parameters: tuple[str, ...] = ()

    @property
    def operands(self) -> list[str]:
        return [name for name in self.formula.names() if name not in self.parameters]


@dataclass(frozen=True)
class Binding:
    """What a pattern's names must be for it to compute a given formula."""

    operands: Mapping[str, Formula]
    parameters: Mapping[str, float]


#: What `simplify` can name, most specific first. A norm is listed with its weights too, because
#: a model may multiply by them before it divides.
_WELL_KNOWN = tuple(
    Pattern(parse(text), ("eps",) if "eps" in text else ())
    for text in (
        "x",
        *(f"{function}(x)" for function in ("relu", "tanh", "sigmoid", "softplus", "silu")),
        *(f"{function}(x)" for function in ("gelu", "gelu_tanh", "softmax")),
        *(f"{norm}(x, eps){tail}" for tail in ("", " * w") for norm in ("rms_norm", "layer_norm")),
    )
)


@lru_cache(maxsize=4096)
def bindings(pattern: Pattern, formula: Formula) -> tuple[Binding, ...]:
    """Every way in which `pattern`, applied to subformulas, gives the value of `formula`."""
    return tuple(_bindings(pattern, formula))


@lru_cache(maxsize=4096)
def simplify(formula: Formula) -> Formula:
    """The same function, with every well-known part called by its name."""
    if not formula.arguments:
        return formula
    candidates = [
        (sum(map(_size, binding.operands.values())), order, pattern, binding)
        for order, pattern in enumerate(_WELL_KNOWN)
        for binding in bindings(pattern, formula)[:1]
    ]
    if not candidates:
        return Formula(formula.function, tuple(map(simplify, formula.arguments)))
    *_, pattern, binding = min(candidates, key=lambda candidate: candidate[:2])
    return instantiate(
        str(pattern.formula),
        **{name: simplify(part) for name, part in binding.operands.items()},
        **{name: number(value) for name, value in binding.parameters.items()},
    )


def _bindings(pattern: Pattern, formula: Formula) -> Iterator[Binding]:
    names = pattern.operands
    for cut, body in _bodies(formula, len(names)):
        if reads_whole_rows(body) != reads_whole_rows(pattern.formula):
            continue
        numbers = [part.number for part in expand(body).parts() if part.is_number]
        choices = dict.fromkeys([*numbers, *_COMMON_PARAMETER_VALUES])
        for order in itertools.permutations(names):
            for values in itertools.product(choices, repeat=len(pattern.parameters)):
                if same_function(body, _specialise(pattern, order, values)):
                    yield Binding(
                        dict(zip(order, cut, strict=True)),
                        dict(zip(pattern.parameters, values, strict=True)),
                    )
                    break


@lru_cache(maxsize=8192)
def _specialise(pattern: Pattern, order: tuple[str, ...], values: tuple[float, ...]) -> Formula:
    replacements = {named(name): _slot(index) for index, name in enumerate(order)}
    replacements |= dict(zip(map(named, pattern.parameters), map(number, values), strict=True))
    return pattern.formula.substitute(replacements)


@lru_cache(maxsize=4096)
def _bodies(formula: Formula, arity: int) -> list[tuple[tuple[Formula, ...], Formula]]:
    """`formula` as a function of `arity` of its subformulas, the deepest choice first."""
    position = {part: index for index, part in enumerate(formula.parts())}
    cuts = [
        tuple(sorted(cut, key=position.__getitem__))
        for cut in _cuts(formula)
        if len(cut) == arity and formula not in cut
    ]
    cuts.sort(key=lambda cut: [(_size(part), position[part]) for part in reversed(cut)])
    bodies = [
        (cut, formula.substitute({part: _slot(index) for index, part in enumerate(cut)}))
        for cut in cuts
    ]
    if len(formula.arguments) == arity > 1:
        # A kernel can be handed a constant as a tensor, or one tensor twice.
        slots = tuple(map(_slot, range(arity)))
        bodies.append((formula.arguments, Formula(formula.function, slots)))
    return bodies


@lru_cache(maxsize=4096)
def _cuts(formula: Formula) -> tuple[frozenset[Formula], ...]:
    """Small sets of subformulas that together determine `formula`."""
    if formula.is_number:
        return (frozenset(),)
    merged = dict.fromkeys(
        frozenset[Formula]().union(*choice)
        for choice in itertools.product(*map(_cuts, formula.arguments))
        if formula.arguments
    )
    small = sorted((cut for cut in merged if len(cut) <= _LARGEST_INNER_CUT), key=len)
    leaves = frozenset(map(named, formula.names()))
    return tuple(dict.fromkeys([frozenset({formula}), leaves, *small[:_MAX_CUTS]]))


def _slot(index: int) -> Formula:
    return named(f"slot{index}")


def _size(formula: Formula) -> int:
    return sum(1 for _ in formula.parts())
