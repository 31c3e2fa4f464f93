"""A small copy of an architecture, with the same kinds of operation."""

import copy
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.config import clean_config
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry.kinds import KINDS
from iron_analyze.report.gaps import abstract_formula
from iron_analyze.running.loading import refuse_if_recurrent, refuse_if_too_large
from iron_analyze.scan.result import Scan, ScanOptions
from iron_analyze.scan.trace.choice import choose
from iron_analyze.scan.trace.failure import TraceError
from iron_analyze.scan.traced import scan_by_tracing

#: Longer than the shrunken window, and no multiple of any tile.
PROMPT_TOKENS = 19
VOCABULARY = 512

Config = dict[str, Any]
Change = Callable[[Config], None]

_DEPTH = re.compile(r"(num_(hidden_|decoder_)?|n_|encoder_|decoder_)layers?|depth|num_blocks")
_LAYER_NUMBERS = re.compile(r".*layers?(_ind[ei].*|_id.*)?|.*_idxs")
_WIDTH = re.compile(
    r"hidden_size|d_model|n_embd|(word_|input_)?embed(ding)?_(proj_)?(dim|size)|emb_dim"
)
_HEADS = re.compile(r"(?!.*(dim|size|d_head))(.*_)?heads?(_.*)?")
_INNER = re.compile(r".*(intermediate|ffn_hidden|mlp)_(size|dim).*|.*ffn_dim|n_inner|d_ff|dff")
_EXPERTS = re.compile(r"(moe_)?(num|n)_(local_|routed_)?experts")
_SPANS = re.compile(r"sliding_window|attention_chunk_size")


def shrunken(source: ModelSource) -> ModelSource:
    """Tries one reduction after another, and keeps each that leaves the operations as they were."""
    choice = choose(source)
    config, _ = clean_config(source.name, json.loads(choice.config.to_json_string(use_diff=False)))
    config["architectures"] = [choice.model_class.__name__]
    for part in _parts(config):
        part.pop("quantization_config", None)
        part.pop("quantization", None)
        _capping(_SPANS, 8)(part)
        # Low enough for random scores to reach.
        part.update({key: 2.0 for key, cap in part.items() if "softcapping" in key and cap})
    best = _scan(replace(source, config=config))
    if isinstance(best, str):
        raise IronAnalyzeError(f"{source.name} cannot be traced: {best}", "`check` says more")
    refuse_if_recurrent(best)
    # Towers are tried together, as their sizes may have to agree, and then one by one.
    scopes = [None, *(key for key in config if key in choice.config.sub_configs and config[key])]
    for alternatives, scope in itertools.product(_reductions(), scopes):
        for change in alternatives:
            trial = copy.deepcopy(config)
            for part in _parts(trial[scope] if scope else trial):
                change(part)
            if trial == config:
                break
            found = _scan(replace(source, config=trial))
            if isinstance(found, Scan) and _kinds_of_work(found) == _kinds_of_work(best):
                config, best = trial, found
                break
    hint = "pass a config with smaller sizes"
    refuse_if_too_large(f"the smallest copy of {source.name}", best.parameters or 0, hint)
    return replace(source, config=config)


def _reductions() -> Iterator[list[Change]]:
    """Each list holds ways to make one thing small, the boldest first."""
    yield [partial(_keep_layers, count=n) for n in (2, 4, 6, 8, 12, 16, 24)]
    yield [_shrink_vocabulary]
    yield [_capping(_EXPERTS, n) for n in (16, 64)]
    yield [_capping(_INNER, 384)]
    yield [*(partial(_narrow, target=n) for n in (256, 512, 1024)), _capping(_WIDTH, 256)]


def _capping(keys: re.Pattern[str], most: int) -> Change:
    return lambda part: _set(part, keys.fullmatch, lambda size: min(size, most))


def _keep_layers(part: Config, count: int) -> None:
    depths = {n for key, n in part.items() if _DEPTH.fullmatch(key) and type(n) is int}
    is_cut = max(depths, default=0) > count
    for key, value in part.items():
        if isinstance(value, list) and len(value) in depths:
            part[key] = _one_of_each(value, count)
        elif is_cut and isinstance(value, list) and value and _LAYER_NUMBERS.fullmatch(key):
            # If all the layers that it names are cut, the last one left takes their place.
            part[key] = [n for n in value if type(n) is not int or n < count] or [count - 1]
        elif isinstance(value, dict) and key == "per_layer_config":
            part[key] = {layer: own for layer, own in value.items() if int(layer) < count}
    _set(part, _DEPTH.fullmatch, lambda depth: min(depth, count))


def _one_of_each(per_layer: list[Any], count: int) -> list[Any]:
    """The first layers' settings, ending with those that only later layers have."""
    kept = per_layer[:count]
    later = [item for at, item in enumerate(per_layer) if item not in [*kept, *per_layer[:at]]]
    return kept if len(later) >= count else kept[: len(kept) - len(later)] + later


def _shrink_vocabulary(part: Config) -> None:
    _set(part, re.compile(r".*vocab_size.*").fullmatch, lambda size: min(size, VOCABULARY))
    special = re.compile(r".*token_(id|index)").fullmatch
    _set(part, special, lambda token: token if token < VOCABULARY else VOCABULARY - 1 - token % 64)


def _narrow(part: Config, target: int) -> None:
    """Fewer heads of the same size."""
    heads = [n for key, n in part.items() if _HEADS.fullmatch(key) and type(n) is int and n > 0]
    widths = [n for key, n in part.items() if _WIDTH.fullmatch(key) and type(n) is int]
    factors = range(2, max(widths, default=0) // target + 1)
    whole = [*widths, max(heads, default=0)]
    if factor := max((f for f in factors if not any(n % f for n in whole)), default=0):
        _set(part, _WIDTH.fullmatch, lambda width: width // factor)
        _set(part, _HEADS.fullmatch, lambda count: max(count // factor, 1))


def _set(part: Config, chosen: Callable[[str], Any], change: Callable[[int], int]) -> None:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if type(value) is int and value > 0 else value

    part.update({key: changed(value) for key, value in part.items() if chosen(key)})


def _parts(config: Config) -> Iterator[Config]:
    yield config
    for value in list(config.values()):
        if isinstance(value, dict):
            yield from _parts(value)


def _scan(source: ModelSource) -> Scan | str:
    try:
        return scan_by_tracing(source, ScanOptions(seq_len=PROMPT_TOKENS))
    except (TraceError, IronAnalyzeError) as error:
        return str(error)


def _kinds_of_work(scan: Scan) -> set[tuple[Any, ...]]:
    return {
        (
            found.phase,
            found.kind,
            found.layer,
            abstract_formula(found.attributes.get("formula", "")),
            *(bool(found.attributes.get(name)) for name in KINDS[found.kind].features),
        )
        if found.kind in KINDS
        else (found.phase, found.kind, found.layer)
        for found in scan.operations
        if found.placement != "host" and found.kind != "copy"
    }
