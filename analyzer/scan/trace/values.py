"""Works out the values that a model asks for, from the calls recorded so far.

Nothing is computed while tracing. A mask of 128k by 128k positions is only ever sampled.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import _disable_current_modes

from iron_analyze.scan.trace.graph import Layout, Node, Origin, Use, Value, map_nested
from iron_analyze.scan.trace.indexing import Integers, index_of, offsets_of, split_by_piece

MAX_ELEMENTS = 1 << 27
#: Larger values are sampled where that is possible, and are not kept.
_SMALL = 1 << 18

_COPIES = frozenset({"clone", "_to_copy", "copy"})
_ELEMENTWISE = frozenset({"where", "masked_fill", "rsub", "floor_divide", "polar", "complex"})
_FILLS = {"ones": 1, "zeros": 0, "empty": 0, "ones_like": 1, "zeros_like": 0, "new_ones": 1}


class TooLargeError(Exception):
    """A value that the model asks for is too large to work out."""


def evaluate(use: Use) -> torch.Tensor:
    """The elements of `use`. Zeros stand in for whatever depends on weights or inputs."""
    with _disable_current_modes():
        return _view(use, _storages([use.value]))


def sample(use: Use, index: Integers) -> NDArray[Any]:
    """The elements of `use` at `index`, without working out the rest where that is large."""
    with _disable_current_modes():
        return as_array(_sample(use, index))


def as_array(real: torch.Tensor) -> NDArray[Any]:
    with _disable_current_modes():
        return (real.float() if real.dtype == torch.bfloat16 else real).numpy()


def _stands_in(value: Value) -> bool:
    """Integers are worked out from the zeros, so that counts and indices agree with each other."""
    if value.origin == Origin.KNOWN:
        return False
    unknown = [use for use in value.node.inputs if use.origin != Origin.KNOWN] if value.node else []
    from_floats = any(use.value.dtype.is_floating_point for use in unknown)
    return not unknown or (from_floats and value.dtype.is_floating_point)


def _storages(wanted: list[Value]) -> dict[Value, torch.Tensor]:
    """The storages of `wanted` and of what they need, computed in the order of the trace."""
    storages: dict[Value, torch.Tensor] = {}
    nodes: set[Node] = set()
    pending = list(wanted)
    while pending:
        value = pending.pop()
        if value.data is not None:
            storages[value] = value.data
        elif _stands_in(value) or value.node is None or value.node.name == "repeat_block":
            storages[value] = torch.zeros((), dtype=value.dtype)
        elif value.node not in nodes:
            if value.layout.size > MAX_ELEMENTS:
                raise TooLargeError(f"it reads a table of {value.layout.size:,} values")
            nodes.add(value.node)
            pending += [use.value for use in value.node.inputs]
    for node in sorted(nodes, key=lambda node: node.index):
        results = run_node(node, lambda use: _view(use, storages))
        for value, result in zip(node.outputs, results, strict=True):
            layout = value.layout
            dense = torch.empty_strided(layout.shape, layout.strides, dtype=value.dtype)
            storages[value] = dense.copy_(result).as_strided((layout.size,), (1,))
            if layout.size <= _SMALL:
                value.data = storages[value]
    return storages


def _view(use: Use, storages: dict[Value, torch.Tensor]) -> torch.Tensor:
    storage = storages[use.value]
    return storage.as_strided(*use.layout) if storage.dim() else storage.expand(use.shape)


def run_node(node: Node, tensor_for: Any) -> list[torch.Tensor]:
    args = list(map_nested(tensor_for, node.args, Use))
    kwargs = {key: map_nested(tensor_for, item, Use) for key, item in node.kwargs.items()}
    if node.name == "write":
        before, source = args
        shape, strides, _ = node.output.layout
        after = torch.empty_strided(shape, strides, dtype=before.dtype).copy_(before)
        after.as_strided(*kwargs["target"]).copy_(source)
        return [after]
    if node.function._schema.is_mutable:
        args[0] = args[0].clone()
    result = node.function(*args, **kwargs)
    results = list(result) if isinstance(result, list | tuple) else [result]
    # Memory that was never written must not make a scan vary from run to run.
    return [item.zero_() if "empty" in node.name else item for item in results]


def _sample(use: Use, index: Integers) -> torch.Tensor:
    value, node = use.value, use.node
    offsets = offsets_of(use.layout, index)
    if node is not None and value.data is None and value.layout.size > _SMALL:
        found = _sample_output(node, offsets)
        if found is not None:
            return found.to(value.dtype)
    storage = _storages([value])[value]
    return storage[torch.from_numpy(offsets)] if storage.dim() else storage.expand(len(offsets))


def _sample_output(node: Node, offsets: Integers) -> torch.Tensor | None:
    index, _ = index_of(node.output.layout, offsets)
    dtype = node.output.dtype
    if node.name in _COPIES:
        return _sample(node.inputs[-1], index)
    if node.name in _FILLS or node.name in ("full", "full_like", "new_full", "fill"):
        fill = _FILLS.get(node.name, node.argument("fill_value", node.argument("value")))
        return _sample(fill, index) if isinstance(fill, Use) else torch.full(offsets.shape, fill)
    if node.name in ("tril", "triu"):
        above = torch.from_numpy(index[-1] - index[-2] - node.argument("diagonal"))
        kept = above <= 0 if node.name == "tril" else above >= 0
        return torch.where(kept, _sample(node.inputs[0], index), torch.zeros((), dtype=dtype))
    if node.name == "cat":
        result = torch.empty(offsets.shape, dtype=dtype)
        shapes = [piece.shape for piece in node.inputs]
        for piece, columns, local in split_by_piece(shapes, node.argument("dim"), index):
            result[torch.from_numpy(columns)] = _sample(node.inputs[piece], local).to(dtype)
        return result
    if node.name == "write":
        target: Layout = node.kwargs["target"]
        local, written = index_of(target, offsets)
        result = _sample(node.inputs[0], index).clone()
        result[torch.from_numpy(written)] = _sample(node.inputs[1], local[:, written]).to(dtype)
        return result
    if node.name in _ELEMENTWISE or (node.function and torch.Tag.pointwise in node.function.tags):
        return run_node(node, lambda use: _sample(use, index) if use.shape else evaluate(use))[0]
    return None
