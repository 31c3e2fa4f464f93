"""Writes the reference of a target and its test, from a fresh trace of the model."""

import re
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import transformers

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
from iron_analyze.lifting.observing import PLUMBING, Site, observe
from iron_analyze.lifting.probe import LARGE, Probe
from iron_analyze.registry.kinds import KINDS
from iron_analyze.scaffolding.rendering import python_literal, render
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
    writer = _writer(operation.kind)
    if site is None:
        draft = dequantize.reference(operation)
    else:
        draft = rows.reference(site, tiled_operands(target)) if writer is rows else draft_of(site)
    test, untested = "", ""
    try:
        test = _test(target, site, writer, draft) if site else dequantize.comparison(operation)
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
    imports = render("reference/test/imports.py.jinja").splitlines() if test else []
    return Lifted(
        text, test, tuple(imports), tuple(draft.operands), bool(draft.lifter.origins), untested
    )


def draft_of(site: Site) -> Draft:
    draft: Draft = _writer(site.group.kind).reference(site)
    return draft


def _writer(kind: str) -> ModuleType:
    return rows if kind in KINDS and KINDS[kind].by_formula else _WRITERS.get(kind, singles)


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
        config=_in_short_lines(python_literal(_without_unread_keys(target.source.config))),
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


def _in_short_lines(literal: str) -> str:
    """Cuts long words, such as a pattern of layers, into strings that Python joins again."""

    def cut(word: re.Match[str]) -> str:
        return " ".join(f"'{part}'" for part in re.findall(".{1,64}", word[1]))

    return re.sub(r"(?<=: )'([\w*/-]{65,})'(?=[,}])", cut, literal)


def _without_unread_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        key: _without_unread_keys(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key not in _UNREAD_KEYS
    }
    return kept | ({"num_labels": len(config["id2label"])} if config.get("id2label") else {})
