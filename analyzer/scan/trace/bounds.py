"""A real run fails on an index past a table; one without values would not notice."""

from collections.abc import Iterator

from iron_analyze.scan.trace.failure import TraceError
from iron_analyze.scan.trace.graph import Node, Origin, Use
from iron_analyze.scan.trace.values import as_array, evaluate

#: Larger indices are tables of relative positions, which models clip to their range.
_LARGEST_CHECKED_INDEX = 1 << 20


class PastTheTableError(TraceError):
    """A position has no row in a table."""

    def __init__(self, excess: int) -> None:
        super().__init__(f"an index is {excess} past the end of a table")
        self.excess = excess


def check_indices(nodes: list[Node]) -> None:
    for node in nodes:
        for index, length in _lookups(node):
            is_known = index.origin == Origin.KNOWN and not index.value.dtype.is_floating_point
            if is_known and index.layout.size and index.value.layout.size <= _LARGEST_CHECKED_INDEX:
                excess = int(as_array(evaluate(index)).max()) + 1 - length
                if excess > 0:
                    raise PastTheTableError(excess)


def _lookups(node: Node) -> Iterator[tuple[Use, int]]:
    """Each index that `node` reads with, and the length of the axis that it selects from."""
    if node.name == "embedding":
        yield node.inputs[1], node.inputs[0].shape[0]
    elif node.name in ("gather", "index_select") and node.inputs[0].shape:
        yield node.inputs[1], node.inputs[0].shape[node.argument("dim")]
    elif node.name == "index":
        axes = zip(node.args[1], node.inputs[0].shape, strict=False)
        # A mask may span several axes, and has been applied already.
        if not any(use.value.dtype.itemsize == 1 for use in node.inputs[1:]):
            yield from ((index, length) for index, length in axes if index is not None)
