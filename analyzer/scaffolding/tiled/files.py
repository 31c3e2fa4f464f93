"""The files of an operator whose kernel's body is left to write."""

import re
from collections.abc import Callable
from importlib import resources

from iron_analyze.scaffolding.rendering import render
from iron_analyze.scaffolding.tiled import cases
from iron_analyze.scaffolding.tiled.entries import entries_of
from iron_analyze.scaffolding.tiled.plan import HOLD, TYPES, Field
from iron_analyze.scaffolding.tiled.tiling import CORES_PER_COLUMN, STACK_BYTES, Family, buffers

MARKER = "TODO: write this body."

_HEADER = "vector_math.h"


def operator_files(family: Family, name: str, source: str) -> dict[str, str]:
    """All but reference.py. `source` names the layer in a few words."""
    plan, use = family.plan, family.uses[0]
    in_python = _python_names(family)
    context = {
        "name": name,
        "source": source,
        "family": family,
        "plan": plan,
        "use": use,
        "traits": plan.traits,
        "options": use.options,
        "has_shared": plan.stages[0].shared is not None,
        "has_state": plan.stages[0].state is not None,
        # Attention reads only the keys in a block's window, unless a bias sets the pace.
        "slides": plan.layout == "attention" and plan.flow == HOLD,
        "several_results": plan.flow.carries_state or len(plan.traits.get("outputs", ())) > 1,
        "header": _HEADER if plan.needs_functions else None,
        "cores": CORES_PER_COLUMN,
        "stack_bytes": STACK_BYTES,
        "buffers": buffers(plan.flow),
        "constants": list(use.constants),
        "macros": _macro_values(family),
        "in_python": in_python,
        "numpy_format": lambda field: _numpy_format(field, in_python),
        "story": _story(family),
        "purposes": _purposes(family),
        "marker": MARKER,
        "model_cases": cases.model_cases(family),
        "run_cases": cases.run_cases(family),
    }
    files = {
        file: render(f"tiled/{file}.jinja", **context)
        for file in ("op.py", "design.py", "kernel.cc", "test.py")
    }
    entries = entries_of(family, name, source)
    files["operator.toml"] = render("shared/operator.toml.jinja", entries=entries)
    if plan.needs_functions:
        common = resources.files("iron_analyze.operators.common")
        files[_HEADER] = (common / _HEADER).read_text(encoding="utf-8")
    return files


def _python_names(family: Family) -> Callable[[str], str]:
    """In design.py, sizes that vary by launch are variables, and so in lower case."""

    def rename(found: re.Match[str]) -> str:
        return found[0] if found[0] in family.tile_sizes else found[0].lower()

    return lambda expression: re.sub(r"[A-Z_]+", rename, expression).replace(" / ", " // ")


def _numpy_format(field: Field, in_python: Callable[[str], str]) -> str:
    dtype, lengths = TYPES[field.type][0], [in_python(each) for each in field.dimensions]
    return f"({dtype}, ({', '.join(lengths)}{',' * (len(lengths) == 1)}))" if lengths else dtype


def _macro_values(family: Family) -> dict[str, list[int]]:
    builds = [family.sizes(use) for use in family.uses]
    return {name: sorted({build[name] for build in builds}) for name in builds[0]}


def _story(family: Family) -> str:
    story = "A column's memory tile splits one stream among its cores, and joins their results. "
    if family.plan.stages[0].shared is not None:
        story += "A second stream is broadcast to all of them. "
    for stage in family.plan.stages:
        budget = family.l1(stage)
        parts = ", ".join(f"{part} {size:,}" for part, size in budget.items())
        story += f"As generated, {stage.name} takes {sum(budget.values()):,} bytes of L1: {parts}. "
    return story


def _purposes(family: Family) -> dict[str, str]:
    flow = family.plan.flow
    return {
        "own": "This core's own input: "
        + ("a new one at each step." if flow.own_each_step else "the same throughout a job."),
        "shared": "The input that a column's cores share: a new one at each step.",
        "state": "Loaded from the host before a job, and returned after it."
        if flow.carries_state
        else "Kept between the steps of a job, and zero at its start.",
        "out": f"Sent to the host after each {'step' if flow.out_each_step else 'job'}, "
        "and zero until it is written.",
    }
