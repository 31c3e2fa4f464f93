"""Computes recorded calls on real numbers, with float32 in the place of bfloat16."""

from collections.abc import Callable, Mapping

import torch

from iron_analyze.scan.trace.graph import Layout, Node, Use, Value
from iron_analyze.scan.trace.recorder import read_inputs
from iron_analyze.scan.trace.values import run_node


class Replay:
    """Values that were not `put`, and that hold no data, are computed from their calls."""

    def __init__(self, storages: Mapping[Value, torch.Tensor] | None = None) -> None:
        self.storages = dict(storages or {})

    def get(self, use: Use) -> torch.Tensor:
        return self.storage(use.value).as_strided(*self.resize(use.layout))

    def storage(self, value: Value) -> torch.Tensor:
        if value not in self.storages:
            self._work_out(value)
        return self.storages[value]

    def put(self, value: Value, tensor: torch.Tensor) -> None:
        """`tensor` has the value's elements in row-major order, in any shape."""
        shape, strides, _ = layout = self.resize(value.layout)
        dense = tensor.reshape(shape).to(widened(value.dtype))
        if dense.stride() != strides or dense.storage_offset():
            dense = torch.empty_strided(shape, strides, dtype=dense.dtype).copy_(dense)
        self.storages[value] = dense.as_strided((layout.size,), (1,))

    def resize(self, layout: Layout) -> Layout:
        return layout

    def leaf(self, value: Value) -> torch.Tensor:
        """The storage of a value that no call of this replay makes."""
        assert value.data is not None
        data = value.data.to(widened(value.dtype))
        return data.clone() if data.storage_offset() else data

    def is_leaf(self, value: Value) -> bool:
        return value.data is not None or value.node is None

    def compute(self, node: Node) -> list[torch.Tensor]:
        kwargs = {
            name: self.resize(item) if isinstance(item, Layout) else widened(item)
            for name, item in node.kwargs.items()
        }
        outputs = [Value(self.resize(v.layout), v.dtype, v.origin) for v in node.outputs]
        args = tuple(map(widened, node.args))
        call = Node(node.name, node.function, args, kwargs, node.inputs, None, 0, outputs)
        return run_node(call, self._reader(node))

    def _reader(self, node: Node) -> Callable[[Use], torch.Tensor]:
        read = read_inputs(node)
        return lambda use: (
            self.get(use)
            if use in read
            else torch.zeros(self.resize(use.layout).shape, dtype=widened(use.value.dtype))
        )

    def _work_out(self, wanted: Value) -> None:
        nodes: set[Node] = set()
        pending = [wanted]
        while pending:
            if (value := pending.pop()) in self.storages:
                continue
            if self.is_leaf(value):
                self.storages[value] = self.leaf(value)
            elif value.node is not None and value.node not in nodes:
                nodes.add(value.node)
                pending += [use.value for use in read_inputs(value.node)]
        for node in sorted(nodes, key=lambda node: node.index):
            for value, result in zip(node.outputs, self.compute(node), strict=True):
                # A batch norm's unused statistics are empty on the CPU.
                if result.numel() or not value.layout.size:
                    self.put(value, result)


def widened(item: object) -> torch.dtype:
    return torch.float32 if item is torch.bfloat16 else item  # type: ignore[return-value]
