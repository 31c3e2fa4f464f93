"""Writes the reference of a target and its test, from a fresh trace of the model."""

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import transformers

from iron_analyze.lifting.draft import Draft
from iron_analyze.lifting.functions import Function, UnliftableError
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
from iron_analyze.lifting.lifted import Lifted
from iron_analyze.lifting.observing import PLUMBING, Site, observe
from iron_analyze.lifting.probe import LARGE, Probe
from iron_analyze.scaffolding.rendering import render
from iron_analyze.scan.trace.build import UnbuiltTower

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
#: Keys of a config that no layer reads, and that would only lengthen the test.
_UNREAD_KEYS = frozenset(
    {
        *("quantization_config", "quantization", "id2label", "label2id", "architectures"),
        *("_name_or_path", "transformers_version", "task_specific_params", "auto_map"),
        *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"),
    }
)


def write(target: "Target") -> Lifted:
    """Raises `UnliftableError` if there can be no reference."""
    operation = target.prefill or target.operation
    site = None if operation.kind == "dequantize" else observe(target).site_of(operation)
    writer = rows if "formula" in operation.attributes else _WRITERS.get(operation.kind, singles)
    draft: Draft = writer.reference(site) if site else dequantize.reference(operation)
    test, untested = "", ""
    try:
        test = _test(target, site, writer, draft) if site else dequantize.comparison(operation)
    except UnliftableError as error:
        untested = str(error)
    step = site.shared_step() if site else None
    origins = draft.lifter.origins or ([Function(step.code, step.frame.f_globals)] if step else [])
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
    imports = render("reference/test/imports.py.jinja").splitlines() if test else []
    return Lifted(
        text, test, tuple(imports), tuple(draft.operands), bool(draft.lifter.origins), untested
    )


def _test(target: "Target", site: Site, writer: ModuleType, draft: Draft) -> str:
    report, attributes = target.report, site.group.attributes
    lengths = {report.seq_len, report.seq_len * report.batch}
    lengths |= {attributes[name] for name in ("queries", "keys") if name in attributes}
    probe = Probe(site, lengths)
    comparison = writer.comparison(site, draft, probe)
    model = site.observation.trace.model
    classes = {"model": type(model), "config": type(model.config)}
    shipped = all(getattr(transformers, c.__name__, None) is c for c in classes.values())
    return render(
        "reference/test/layer.py.jinja",
        config=_without_unread_keys(target.source.config),
        custom_folder=None if shipped else str(target.source.folder),
        classes={
            role: f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"
            if not shipped
            else cls.__name__
            for role, cls in classes.items()
        },
        unbuilt=[m.config.model_type for m in model.modules() if isinstance(m, UnbuiltTower)],
        large=LARGE,
        plumbing=PLUMBING,
        probe=probe,
        layer_name=type(probe.layer).__name__,
        tapped=bool(probe.taps),
        comparison=comparison.strip(),
    )


def _without_unread_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        key: _without_unread_keys(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key not in _UNREAD_KEYS
    }
    return kept | ({"num_labels": len(config["id2label"])} if config.get("id2label") else {})
