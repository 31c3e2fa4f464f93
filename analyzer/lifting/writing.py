"""Writes the reference of a target and its test, from a fresh trace of the model."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from iron_analyze.lifting.comparing import imports, layer_test
from iron_analyze.lifting.draft import Draft
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.kinds import (
    attention,
    dequantize,
    experts,
    recurrences,
    rope,
    router,
    rows,
    singles,
)
from iron_analyze.lifting.lifted import Lifted, tiled_operands
from iron_analyze.lifting.observing import Site, observe
from iron_analyze.registry.kinds import KINDS
from iron_analyze.scaffolding.rendering import render

if TYPE_CHECKING:
    from iron_analyze.specifying.target import Target

RECURRENCES = ("selective_scan", "ssd_scan", "gated_delta_rule")
_WRITERS: Mapping[str, ModuleType] = {
    "attention": attention,
    "rope": rope,
    "moe_experts": experts,
    "moe_router": router,
    **dict.fromkeys(RECURRENCES, recurrences),
}


def write(target: "Target") -> Lifted:
    """Raises `UnliftableError` if there can be no reference."""
    operation = target.prefill or target.operation
    site = None if operation.kind == "dequantize" else observe(target).site_of(operation)
    writer = _writer(operation.kind)
    if site is None:
        draft = dequantize.reference(operation)
    else:
        draft = rows.reference(site, tiled_operands(target)) if writer is rows else draft_of(site)
    test, untested = "", ""
    try:
        test = (
            layer_test(target, site, draft, writer.comparison)
            if site
            else dequantize.comparison(operation)
        )
    except UnliftableError as error:
        untested = str(error)
    step = site.shared_step() if site else None
    origins = [function for function, _ in draft.lifter.origins]
    origins = origins or ([step.function] if step else [])
    credits: dict[Any, dict[str, None]] = {}
    for function in origins:
        credits.setdefault(function.credit, {})[function.name] = None
    text = render(
        "reference/reference.py.jinja",
        operation=operation,
        model_type=target.report.model.type,
        lifted=bool(draft.lifter.origins),
        credits=credits,
        untested=untested,
        definitions=draft.definitions(),
    )
    return Lifted(
        text,
        test,
        tuple(imports() if test else ()),
        tuple(draft.operands),
        bool(draft.lifter.origins),
        untested,
    )


def draft_of(site: Site) -> Draft:
    draft: Draft = _writer(site.group.kind).reference(site)
    return draft


def _writer(kind: str) -> ModuleType:
    return rows if kind in KINDS and KINDS[kind].by_formula else _WRITERS.get(kind, singles)
