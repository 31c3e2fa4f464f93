"""Tells the gate from the other operand in the activation of a gated expert."""

from collections.abc import Mapping
from typing import Any

from iron_analyze.registry.formula import Formula, named, parse

_SWITCHES = frozenset({"sigmoid", "silu", "gelu", "gelu_tanh", "relu", "tanh", "softplus", "erf"})


def expert_activation(attributes: Mapping[str, Any]) -> Formula | None:
    """The formula between an expert's two products, over `gate` and `up`, if it is known.

    The scan names operands in the order in which they are read. The gate is the one that switches.
    """
    if not attributes["activation"]:
        return None
    formula = parse(attributes["activation"])
    names = formula.names()
    if len(names) != 1 + attributes["gated"]:
        return None
    switching = [n for part in formula.parts() if part.function in _SWITCHES for n in part.names()]
    gate = (switching or names)[0] if attributes["gated"] else None
    return formula.substitute({named(n): named("gate" if n == gate else "up") for n in names})
