"""Writes the test that holds a reference equal to its layer, and sees that the layer can be run."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
import transformers

from iron_analyze.lifting.draft import Draft
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.observing import PLUMBING, Site
from iron_analyze.lifting.probe import LARGE, Probe
from iron_analyze.scaffolding.rendering import python_literal, render
from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.exceptions import COMPLETIONS
from iron_analyze.scan.trace.failure import cause_of
from iron_analyze.scan.trace.tracing import quiet

if TYPE_CHECKING:
    from iron_analyze.specifying.target import Target

Comparison = Callable[[Site, Draft, Probe], str]

#: The most elements that a layer's calls may produce, for it to be run on a whole prompt.
_MOST_UNCUT_ELEMENTS = 1 << 28
#: Keys of a config that no layer reads, and that would only lengthen the test.
_UNREAD_KEYS = frozenset(
    {
        *("quantization_config", "quantization", "id2label", "label2id", "architectures"),
        *("_name_or_path", "transformers_version", "task_specific_params", "auto_map"),
        *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"),
    }
)


def imports() -> list[str]:
    return render("reference/test/imports.py.jinja").splitlines()


def layer_test(target: "Target", site: Site, draft: Draft, comparison: Comparison) -> str:
    """Raises `UnliftableError` if the layer cannot be run on its own.

    A test that runs and finds a difference is kept: the reference may be wrong, and that must show.
    """
    report, attributes = target.report, site.group.attributes
    lengths = {report.seq_len, report.seq_len * report.batch}
    lengths |= {attributes[name] for name in ("queries", "keys") if name in attributes}
    probe = Probe(site, lengths)
    text = _text(target, probe, comparison(site, draft, probe))
    if probe.is_plain() or (failure := _failure(text, draft)) is None:
        return text
    if probe.lengths and _elements(probe) <= _MOST_UNCUT_ELEMENTS:
        # A length may be part of the operation, as that of a row is in its sum.
        probe = Probe(site, None)
        uncut = _text(target, probe, comparison(site, draft, probe))
        second = _failure(uncut, draft)
        if second is None or _is_difference(second):
            return uncut
    if _is_difference(failure):
        return text
    raise UnliftableError(f"the two could not be run side by side ({cause_of(failure)})")


def _failure(text: str, draft: Draft) -> Exception | None:
    scope = {"__name__": "test", "reference": draft.load()}
    with quiet(), torch.random.fork_rng(devices=[]):
        try:
            exec("\n".join([*imports(), text]), scope)
            scope["test_reference_matches_transformers"]()  # type: ignore[operator]
        except Exception as error:
            return error
    return None


def _is_difference(failure: Exception) -> bool:
    return isinstance(failure, AssertionError) and "are not close" in str(failure)


def _elements(probe: Probe) -> int:
    last = probe.site.own[-1].index
    made = (node for node in probe.site.inside(probe.call) if node.index <= last)
    return sum(value.layout.size for node in made for value in node.outputs)


def _text(target: "Target", probe: Probe, comparison: str) -> str:
    model, config = probe.site.observation.trace.model, target.source.config
    if len(config) == 1:
        config = {**config, **COMPLETIONS.get(config["model_type"], {})}
    classes = {"model": type(model), "config": type(model.config)}
    return render(
        "reference/test/layer.py.jinja",
        config=_in_short_lines(python_literal(_without_unread_keys(config))),
        custom_folder=str(target.source.folder) if target.source.custom_code else None,
        classes={role: _class_text(cls, target) for role, cls in classes.items()},
        unbuilt=[m.config.model_type for m in model.modules() if isinstance(m, UnbuiltTower)],
        large=LARGE,
        plumbing=PLUMBING,
        probe=probe,
        comparison=comparison.strip(),
    )


def _class_text(cls: type, target: "Target") -> str:
    if getattr(transformers, cls.__name__, None) is cls:
        return f"transformers.{cls.__name__}"
    if target.source.custom_code and not cls.__module__.startswith("transformers."):
        reference = f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"
        return f"get_class_from_dynamic_module({python_literal(reference)}, folder)"
    return f"importlib.import_module({python_literal(cls.__module__)}).{cls.__name__}"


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
