"""The facts of a layer, from a fresh trace of its model."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from iron_analyze.lifting.calls import Replay
from iron_analyze.lifting.functions import UnliftableError, function_of
from iron_analyze.lifting.observing import Site, observe
from iron_analyze.lifting.writing import RECURRENCES
from iron_analyze.scan.recognise.group import is_inside
from iron_analyze.scan.storage import wildcard
from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.graph import Origin, Use
from iron_analyze.specifying import hub_kernels
from iron_analyze.specifying.config_keys import is_data, keys_read, setting
from iron_analyze.specifying.facts import Facts, Setting
from iron_analyze.specifying.operands import operands_of, unpacking_operands
from iron_analyze.specifying.reading import Reading, own_statements
from iron_analyze.specifying.target import Target

#: These are what their layer is for, so every key that it reads bears on them.
_WHOLE_LAYERS = ("attention", "moe_router", "moe_experts", *RECURRENCES)
_QUANTIZATION_KEYS = ("quantization_config", "quantization")
#: Sizes that follow from the input, and that equal a key only by chance.
_LENGTHS = ("rows", "size", "tokens", "queries", "keys", "batch", "positions")


def gather(target: Target) -> Facts:
    phases = {f.phase: f for f in (target.prefill, target.decode) if f is not None}
    if target.kind == "dequantize":
        return Facts(
            operands={phase: unpacking_operands(found) for phase, found in phases.items()},
            config=list(_quantization_settings(target)),
            hub_kernels=hub_kernels.for_interface(target.operation.attributes["format"]),
        )
    observation = observe(target)
    if target.kind == "untraced":
        return _untraced(target, observation.trace.model)
    sites = {str(phase): observation.site_of(found) for phase, found in phases.items()}
    site = next(iter(sites.values()))
    reading = Reading(site.module)
    for each in sites.values():
        reading.follow(each)
    own_marks = list(reading.hub_names())
    reading.add_callees(skip_first=target.kind not in ("attention", "moe_router", "moe_experts"))
    excerpts, statements = reading.excerpts(), own_statements(site)
    others = (g for g in site.groups if g is not site.group and g.placement != "host")
    is_part = any(is_inside(group.nodes[0], site.call) for group in others)
    # What attention's layer calls besides, such as RoPE, is no prior art for attention.
    marks = own_marks if target.kind == "attention" else reading.hub_names()
    names = [getattr(type(site.module), "kernel_layer_name", ""), *marks]
    whole = target.kind in _WHOLE_LAYERS or not is_part
    read = [e.code for e in excerpts] + [_constructor(site.module)] if whole else statements
    return Facts(
        operands={phase: operands_of(each, phase) for phase, each in sites.items()},
        excerpts=excerpts,
        statements=statements
        if is_part and target.kind not in ("moe_experts", *RECURRENCES)
        else [],
        calls=_calls(site),
        config=_settings(target, site, read),
        hub_kernels=hub_kernels.marked(names) + hub_kernels.for_interface(target.kind),
    )


def _untraced(target: Target, model: nn.Module) -> Facts:
    path = target.operation.path
    module = next(inner for name, inner in model.named_modules() if wildcard(name) == path)
    if isinstance(module, UnbuiltTower):
        return Facts()
    reading = Reading(module)
    reading.add_callees(skip_first=False)
    excerpts = reading.excerpts()
    config = getattr(module, "config", model.config)
    keys = keys_read("\n".join([_constructor(module), *(e.code for e in excerpts)]))
    return Facts(
        excerpts=excerpts,
        config=_values(target, model, config, keys),
        hub_kernels=hub_kernels.marked(reading.hub_names()),
    )


def _calls(site: Site) -> list[str]:
    """The operation's calls, over the names that its operands have in the spec."""
    outside = [
        use
        for node in site.own
        for use in node.inputs
        if use.node not in site.group.nodes and (use.origin != Origin.KNOWN or use.layout.size > 1)
    ]
    names: dict[Use, str] = {}
    for use in dict.fromkeys([*site.group.inputs, *outside]):
        stem = use.value.name.rpartition(".")[2] if len(site.own) > 1 else ""
        names[use] = stem or (f"x{len(names) + 1}" if names else "x")
    with contextlib.suppress(UnliftableError):
        return [line.replace("torch.ops.aten.", "") for line in Replay(names).statements(site.own)]
    return []


def _settings(target: Target, site: Site, read: Sequence[str]) -> list[Setting]:
    """The keys that `read` and the making of the layer name, and those that give its sizes."""
    model = site.observation.trace.model
    modules = [call.module for call in site.call.lineage()]
    config = next((m.config for m in modules if "config" in vars(m)), model.config)
    constructors = [_constructor(module) for module in modules[:2]]
    name = re.escape(site.call.path.rpartition(".")[2])
    making = re.findall(rf"self\.{name} = (?:.|\n(?= {{9}}))*", constructors[-1])
    attributes = {name for text in read for name in re.findall(r"self\.(\w+)", text)}
    making += [m[0] for a in attributes for m in re.finditer(rf"self\.{a} = .*", constructors[0])]
    keys = keys_read("\n".join([*read, *sorted(making)]))
    numbers = _numbers(site)
    nearby = ["hidden_size", *keys_read("\n".join(constructors))]
    keys += [key for key in nearby if _is_among(_value(config, key), numbers)]
    return _values(target, model, config, keys)


def _values(target: Target, model: Any, config: Any, keys: Sequence[str]) -> list[Setting]:
    prefix = _path_to(config, model.config) or []
    stored = (getattr(config, "attribute_map", {}).get(key, key) for key in keys)
    values = {key: _value(config, key) for key in stored}
    return [setting(target, [*prefix, key], v) for key, v in values.items() if is_data(v)]


def _value(config: Any, key: str) -> Any:
    """A config whose layers differ refuses to give one value for some keys."""
    try:
        return getattr(config, key)
    except Exception:
        return NotImplemented


def _path_to(config: Any, root: Any) -> list[str] | None:
    if config is root:
        return []
    for key, inner in vars(root).items():
        if isinstance(inner, PreTrainedConfig) and (rest := _path_to(config, inner)) is not None:
            return [key, *rest]
    return None


def _numbers(site: Site) -> set[float]:
    attributes = site.group.attributes
    numbers = {v for k, v in attributes.items() if type(v) in (int, float) and k not in _LENGTHS}
    numbers |= {use.shape[-1] for use in site.group.inputs if use.shape}
    constants = re.findall(r"\b\d[\d.]*(?:e-?\d+)?", attributes.get("formula", ""))
    return (numbers | set(map(float, constants))) - {0, 1}


def _is_among(value: Any, numbers: set[float]) -> bool:
    return type(value) in (int, float) and value in numbers


def _constructor(module: nn.Module) -> str:
    try:
        return inspect.getsource(function_of(type(module).__init__).code)
    except (UnliftableError, OSError):
        return ""


def _quantization_settings(target: Target) -> Iterator[Setting]:
    config = target.source.config
    for prefix, part in (([], config), (["text_config"], config.get("text_config") or {})):
        for name in _QUANTIZATION_KEYS:
            for key, value in (part.get(name) or {}).items():
                yield setting(target, [*prefix, name, key], value)
