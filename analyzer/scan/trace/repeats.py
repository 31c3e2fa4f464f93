"""Runs each distinct block of a stack once, however many times the model repeats it.

A block is skipped only if everything that it can see equals what an earlier one saw: its
submodules and their settings, its arguments, and its share of the cache.
"""

import copy
import functools
import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import Cache, PreTrainedConfig

from iron_analyze.scan.trace.block_index import INDEX_NAMES, holders_in, watched
from iron_analyze.scan.trace.graph import Call, Node, Origin, Use, Value
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import Storage, TracedTensor
from iron_analyze.scan.trace.values import as_array

_NOT_SETTINGS = frozenset(vars(nn.Module())) | {"forward", "_kernel_funcs"}
_RECIPE_DEPTH = 10
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device, slice)


@dataclass
class _Original:
    """A block that ran and had no effect but its result and its own entries in the cache."""

    call: Call
    inputs: list[TracedTensor]
    result: Any
    cache_entries: list[Any]


class RepeatedBlocks:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._originals: dict[Hashable, _Original] = {}
        self.skipped: set[nn.Module] = set()

    def run(
        self,
        call: Call,
        stack_size: int,
        forward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        holders = holders_in(call.module)
        offset = next((n for k, n in kwargs.items() if k.endswith("_offset") and type(n) is int), 0)
        indices = sorted({value for _, _, value in holders})
        before = _View(indices, offset, stack_size)
        arguments = before.describe((args, kwargs))
        ranks = tuple(indices.index(value) for _, _, value in holders)
        settings = before.block(call.module)
        key = (call.parent, settings, ranks, arguments, before.own_entries())
        if (original := self._originals.get(key)) is not None:
            return self._repeat(original, call, before)

        others = before.other_entries()
        with watched(holders, offset) as watch:
            result = forward(*args, **kwargs)
        after = _View(indices, offset, stack_size)
        unchanged = after.describe((args, kwargs)) == arguments and after.other_entries() == others
        if unchanged and not watch.consulted and after.block(call.module) == settings:
            self._originals[key] = _Original(call, before.tensors, result, after.entries())
        return result

    def _repeat(self, original: _Original, call: Call, view: "_View") -> Any:
        original.call.twins.append(call.path)
        self.skipped.add(call.module)
        uses = tuple(tensor.use for tensor in view.tensors)
        node = self.recorder.record("repeat_block", None, uses, {})
        passed_through = {
            id(old): new for old, new in zip(original.inputs, view.tensors, strict=True)
        }
        for slot, entry in zip(view.slots(), original.cache_entries, strict=True):
            view.cache.layers[slot] = _renew(entry, node, {})
        return _renew(original.result, node, passed_through)


class _View:
    """Describes what a block at `indices` can see, in a form that can be compared."""

    def __init__(self, indices: list[int], offset: int, stack_size: int) -> None:
        self.indices, self.offset, self.stack_size = indices, offset, stack_size
        self.tensors: list[TracedTensor] = []
        self.cache: Any = None

    def block(self, block: nn.Module) -> Hashable:
        inside = _View(self.indices, self.offset, self.stack_size)
        configs = {}
        parts: list[object] = []
        for path, module in block.named_modules():
            settings = vars(module).keys() - _NOT_SETTINGS
            for name in settings:
                if isinstance(vars(module)[name], PreTrainedConfig):
                    configs[id(vars(module)[name])] = vars(module)[name]
            state = {name: vars(module)[name] for name in sorted(settings)}
            for name in INDEX_NAMES:
                state.pop(name, None)
            stored = {**module._parameters, **module._buffers}
            parts.append((path, type(module), inside.describe((state, stored))))
        per_layer = [
            inside._own_item(setting)
            for config in configs.values()
            for setting in vars(config).values()
            if isinstance(setting, list | tuple)
        ]
        return (tuple(parts), tuple(per_layer))

    def describe(self, item: Any) -> Hashable:
        if isinstance(item, _PLAIN):
            return repr(item)
        if isinstance(item, TracedTensor):
            self.tensors.append(item)
            value = item.traced_storage.value
            known = self._recipe(item.use) if value.origin == Origin.KNOWN else None
            # Strides are left out: they change only which copies are made, and copies are free.
            return (item.traced_layout.shape, value.dtype, value.origin, known)
        if isinstance(item, list | tuple):
            return (tuple(map(self.describe, item)), self._own_item(item))
        if isinstance(item, Mapping):
            return tuple((repr(key), self.describe(inner)) for key, inner in item.items())
        if isinstance(item, Cache) and isinstance(vars(item).get("layers"), list):
            self.cache = item
            return _state({name: v for name, v in vars(item).items() if name != "layers"})
        if isinstance(item, functools.partial):
            return self.describe((item.func, item.args, item.keywords))
        if isinstance(item, types.MethodType):
            return item.__func__
        if isinstance(item, PreTrainedConfig | nn.Module) or callable(item):
            return id(item)
        return (id(item), _state(item))

    def _recipe(self, item: Any, depth: int = _RECIPE_DEPTH) -> Hashable:
        """Equal for known values that were made alike, as when each block builds its own table."""
        if not isinstance(item, Use):
            return (
                tuple(self._recipe(i, depth) for i in item) if type(item) is tuple else repr(item)
            )
        node = item.node
        if node is None and item.value.data is not None and item.value.layout.size == 1:
            return (item.layout, item.value.dtype, as_array(item.value.data).item())
        if node is None or node.call is not None or not depth:
            return item
        made_from = self._recipe((node.args, tuple(node.kwargs.values())), depth - 1)
        return (node.function, node.outputs.index(item.value), item.layout, made_from)

    def slots(self) -> list[int]:
        """Where the block's own entries are in the cache."""
        count = len(self.cache.layers) if self.cache is not None else 0
        return [index + self.offset for index in self.indices if index + self.offset < count]

    def entries(self) -> list[Any]:
        return [self.cache.layers[slot] for slot in self.slots()]

    def own_entries(self) -> Hashable:
        return _state(self.entries())

    def other_entries(self) -> Hashable:
        layers, own = self.cache.layers if self.cache is not None else [], self.slots()
        return tuple(_state(layer, exact=True) for n, layer in enumerate(layers) if n not in own)

    def _own_item(self, items: list[Any] | tuple[Any, ...]) -> Hashable:
        """Indexing a list cannot be watched, so its item for this block is part of the view."""
        # A list of layer numbers is searched, which is watched, and not indexed.
        if len(items) < self.stack_size or all(
            type(n) is int and n == i for i, n in enumerate(items)
        ):
            return None
        places = {index + shift for index in self.indices for shift in (0, self.offset)}
        return _state([items[place] for place in sorted(places) if place < len(items)])


def _state(item: Any, exact: bool = False) -> Hashable:
    """An object's fields, with each tensor as its shape or, if `exact`, as its very value."""
    if isinstance(item, TracedTensor):
        return item.use if exact else (item.traced_layout.shape, item.dtype)
    if isinstance(item, list | tuple):
        return tuple(_state(inner, exact) for inner in item)
    if isinstance(item, Mapping):
        return tuple((repr(key), _state(inner, exact)) for key, inner in item.items())
    if isinstance(item, _PLAIN):
        return repr(item)
    if isinstance(item, PreTrainedConfig) or callable(item) or not hasattr(item, "__dict__"):
        return id(item)
    kind: object = type(item)
    return (kind, _state(vars(item), exact))


def _renew(item: Any, node: Node, passed_through: Mapping[int, TracedTensor]) -> Any:
    """A copy of what the original block left behind, as the skipped one would have left it."""
    if isinstance(item, TracedTensor):
        if id(item) in passed_through:
            return passed_through[id(item)]
        value = item.traced_storage.value
        if value.origin == Origin.ACTIVATION:
            value = Value(value.layout, value.dtype, value.origin, node)
            node.outputs.append(value)
        return TracedTensor.view_of(Storage(value), item.traced_layout)
    if type(item) in (list, tuple):
        return type(item)(_renew(inner, node, passed_through) for inner in item)
    if isinstance(item, dict):
        renewed = copy.copy(item)
        for key, inner in item.items():
            renewed[key] = _renew(inner, node, passed_through)
        return renewed
    if (
        isinstance(item, Cache | PreTrainedConfig)
        or callable(item)
        or not hasattr(item, "__dict__")
    ):
        return item
    renewed = copy.copy(item)
    vars(renewed).update(_renew(vars(item), node, passed_through))
    return renewed
