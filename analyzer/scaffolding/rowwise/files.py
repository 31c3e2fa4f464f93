"""Renders the files of a pointwise or row-wise operator."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from iron_analyze.operators import common
from iron_analyze.operators.common.layout import Rows
from iron_analyze.registry import Operation
from iron_analyze.registry.kinds import DEVICES
from iron_analyze.scaffolding.rendering import render
from iron_analyze.scaffolding.rowwise import tolerance
from iron_analyze.scaffolding.rowwise.cases import needs_positive_operands, tested_cases
from iron_analyze.scaffolding.rowwise.description import describe
from iron_analyze.scaffolding.rowwise.plan import Plan, plan
from iron_analyze.scaffolding.rowwise.torch_source import torch_statements

COPIED = ("layout.py", "vector_math.h")
_ROPE = "(a, b) becomes (a cos - b sin, b cos + a sin), for each pair of a row"


def operator_files(
    operations: Sequence[Operation], name: str, source: str, reference: str | None = None
) -> dict[str, str]:
    """The text of each file of the operator that serves `operations`. Python is unformatted.

    Args:
        operations: The heaviest comes first.
        name: An identifier in Python and in C++.
        source: A few words on where the operations come from.
        reference: A reference.py for the first operation. Without it, or if the operations
            differ in their constants, one is written from the formula.

    Raises:
        IronAnalyzeError: The operations cannot be compiled to one operator.
    """
    description = describe(operations)
    chosen, formula = plan(description), description.formula
    widest = chosen.limits["width"].get("max") if chosen.layout is Rows else None
    context = {
        "name": name,
        "source": source,
        "description": description,
        "plan": chosen,
        "formula": str(formula or _ROPE),
        "defaults": description.settings[0],
        "distinct_settings": list({str(each): each for each in description.settings}.values()),
        "cases": tested_cases(description, widest),
        "positive": needs_positive_operands(description),
        "tolerance": tolerance,
    }
    if reference is None or description.parameters:
        statements = torch_statements(formula, description.roles) if formula else []
        reference = render("rowwise/reference.py.jinja", statements=statements, **context)
    return {
        **{file: render(f"rowwise/{file}.jinja", **context) for file in ("op.py", "design.py")},
        "kernel.cc": render(f"rowwise/{chosen.style}.cc.jinja", **context),
        "reference.py": reference,
        "test.py": render("rowwise/test.py.jinja", **context),
        "operator.toml": render(
            "shared/operator.toml.jinja", entries=_entries(chosen, name, source)
        ),
        **{file: files(common).joinpath(file).read_text(encoding="utf-8") for file in COPIED},
    }


def _entries(chosen: Plan, name: str, source: str) -> list[dict[str, Any]]:
    """An entry for each formula and set of roles, as the matcher holds a kernel to both."""
    entries = []
    for operation in chosen.description.operations:
        roles = operation.attributes.get("operands", {})
        entry = {
            "name": name,
            "kind": operation.kind,
            "formula": operation.attributes.get("formula", _ROPE),
            "operands": {operand: role for operand, role in roles.items() if role != "full"},
            "devices": DEVICES,
            "dtypes": ["bool" if chosen.description.is_boolean else "bfloat16"],
            "evidence": "unverified",
            "source": f"iron-analyze scaffold, from {source}",
            "limits": chosen.limits,
        }
        if entry not in entries:
            entries.append(entry)
    return entries
