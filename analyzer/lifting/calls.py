"""Writes an operation as the ATen calls that its source made in the trace."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.scaffolding.rendering import python_literal
from iron_analyze.scan.recognise.group import copied, is_plain_copy, known_number
from iron_analyze.scan.trace.graph import Layout, Node, Use, Value
from iron_analyze.scan.trace.recorder import contiguous

_PLACEMENT = ("device", "layout", "pin_memory", "memory_format")


class Replay:
    """`operands` gives the text for each tensor that is read from outside.

    A leading axis of length `tokens` takes the length of the variable of that name.
    """

    def __init__(self, operands: Mapping[Use, str], tokens: int | None = None) -> None:
        self.operands, self.tokens = operands, tokens
        self.names: dict[Value, str] = {}

    def statements(self, nodes: Sequence[Node]) -> list[str]:
        lines = []
        for node in nodes:
            call = self._call(node)
            for value in node.outputs:
                self.names[value] = f"step{len(self.names) + 1}"
            lines.append(f"{', '.join(self.names[value] for value in node.outputs)} = {call}")
        return lines

    def tensor(self, use: Use) -> str:
        if use in self.operands:
            return self.operands[use]
        if use.value in self.names:
            whole = self.names[use.value]
        elif (number := known_number(use)) is not None:
            return f"torch.tensor({python_literal(number)})"
        elif use.node is not None and is_plain_copy(use.node):
            whole = self.tensor(copied(use.node))
        else:
            raise UnliftableError("it reads a tensor that is not one of its operands")
        return self._view(whole, use.value.layout, use.layout)

    def _call(self, node: Node) -> str:
        if node.function is None:
            raise UnliftableError(f"the trace has only a stand-in for its {node.name}")
        words = [self._argument(item) for item in node.args]
        words += [
            f"{name}={self._argument(item)}"
            for name, item in node.kwargs.items()
            if name not in _PLACEMENT and not getattr(item, "is_floating_point", False)
        ]
        name = node.function.overloadpacket.__name__
        if node.function._schema.is_mutable:
            words[0] += ".clone()"
        return f"torch.ops.aten.{name}({', '.join(words)})"

    def _argument(self, item: Any) -> str:
        if isinstance(item, Use):
            return self.tensor(item)
        if isinstance(item, tuple):
            is_shape = all(type(size) is int for size in item)
            return self._shape(item) if is_shape else f"[{', '.join(map(self._argument, item))}]"
        return str(item) if isinstance(item, torch.dtype) else python_literal(item)

    def _shape(self, sizes: Sequence[int]) -> str:
        leading = next((axis for axis, size in enumerate(sizes) if size != 1), 0)
        words = [
            "tokens" if (a, n) == (leading, self.tokens) else str(n) for a, n in enumerate(sizes)
        ]
        return f"[{', '.join(words)}]"

    def _view(self, whole: str, stored: Layout, seen: Layout) -> str:
        if seen == stored:
            return whole
        if seen.size == stored.size and all(is_contiguous(layout) for layout in (seen, stored)):
            return f"{whole}.reshape({self._shape(seen.shape)})"
        return f"{whole}.as_strided({self._shape(seen.shape)}, {list(seen.strides)}, {seen.offset})"


def is_contiguous(layout: Layout) -> bool:
    dense = contiguous(layout.shape).strides
    return all(n == 1 or a == b for n, a, b in zip(*layout[:2], dense, strict=True))
