"""Rotary position embedding: any arithmetic that turns pairs of a row by known angles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from iron_analyze.scan.recognise.group import Group, Unclaimed, copied, is_plain_copy, result_of
from iron_analyze.scan.trace.graph import Mark, Node, Origin, Use, Value, whole
from iron_analyze.scan.trace.indexing import (
    Integers,
    flat_index,
    index_of,
    offsets_of,
    split_by_piece,
)
from iron_analyze.scan.trace.recorder import contiguous
from iron_analyze.scan.trace.values import TooLargeError, sample

#: Three products and sums for each element.
_FLOPS_PER_ELEMENT = 3
_JOINS = ("cat", "stack")


@dataclass(frozen=True)
class Term:
    """Output element `columns[i]` takes `weights[i]` times the input at `offsets[i]`."""

    source: Use
    columns: Integers
    offsets: Integers
    weights: NDArray[np.float64]


def find_rope(calls: Unclaimed) -> None:
    turned: set[Node] = set()
    for node in calls.all():
        if node.name == "mul" and (table := _angle_table(node)) is not None:
            if table.value.dtype.is_complex:
                calls.claim(_complex_rotation(node, table))
            else:
                turned.add(node)
        elif not node.inputs or not all(use.node in turned for use in node.inputs):
            continue
        elif is_plain_copy(node):
            turned.add(node)
        elif node.name in ("add", "sub", *_JOINS):
            turned.add(node)
            if group := _rotation(node, turned, calls):
                calls.claim(group)
                turned.difference_update(group.nodes)


def _angle_table(node: Node) -> Use | None:
    tables = [use for use in node.inputs if use.origin == Origin.KNOWN]
    is_table = len(tables) == 1 and len(node.inputs) == 2 and tables[0].value.marks & Mark.ANGLES
    return tables[0] if is_table else None


def _complex_rotation(node: Node, table: Use) -> Group:
    rotated = next(use for use in node.inputs if use is not table)
    pairs = node.output.layout.size
    width = 2 * rotated.shape[-1]
    attributes = {"layout": "pairs", "rows": 2 * pairs // width, "width": width}
    real = rotated.node.inputs[0] if rotated.node and is_plain_copy(rotated.node) else rotated
    real = Use(real.value, contiguous((*rotated.shape[:-1], width)))
    moved = 4 * (2 * pairs + table.layout.distinct)
    flops = 2 * pairs * _FLOPS_PER_ELEMENT
    group = Group("rope", [node], node.call, [real], [real], attributes, flops, moved)
    group.parts = {"factors": (rotated, table), "result": node.output}
    return group


def _rotation(root: Node, turned: set[Node], calls: Unclaimed) -> Group | None:
    shape, size = root.output.layout.shape, root.output.layout.size
    # Stacking the two members of each pair leaves them on an axis of their own.
    stacked = len(shape) > 2 and shape[-1] == 2 and root.name in _JOINS
    width = shape[-2] * 2 if stacked else shape[-1]
    if width % 2 or not size:
        return None
    tracer = LinearMap(lambda node: _is_part(node, turned, calls))
    try:
        # The last row is at the latest position; at the first, nothing turns.
        terms = tracer.terms(whole(root.output), flat_index(shape, np.arange(size - width, size)))
    except TooLargeError:
        return None
    layouts = _layouts(terms, width)
    inner = [node for node in tracer.nodes if node is not root]
    shared = [node for node in inner if not calls.users(node.output) <= set(tracer.nodes)]
    if layouts is None or any(node in turned for node in shared):
        return None
    rotated = Use(
        terms[0].source.value, contiguous((*shape[: -2 if width != shape[-1] else -1], width))
    )
    group = Group(
        "rope",
        [node for node in tracer.nodes if node not in shared],
        root.call,
        [rotated, *tracer.tables.values()],
        result_of(root),
        {"layout": layouts[0], "rows": size // width, "width": width},
        size * _FLOPS_PER_ELEMENT,
        2 * (2 * size + max(use.layout.distinct for use in tracer.tables.values())),
    )
    group.parts = {"steps": set(tracer.nodes), "pairing": layouts[1], "result": root.output}
    return group


class LinearMap:
    """Follows some elements of a result back to the elements that they are a weighted sum of."""

    def __init__(self, is_part: Callable[[Node], bool]) -> None:
        self._is_part = is_part
        self.nodes: dict[Node, None] = {}
        self.tables: dict[Value, Use] = {}

    def terms(self, use: Use, index: Integers) -> list[Term]:
        offsets = offsets_of(use.layout, index)
        node = use.node
        if node is None or not self._is_part(node):
            return [Term(use, np.arange(len(offsets)), offsets, np.ones(len(offsets)))]
        self.nodes[node] = None
        index, _ = index_of(use.value.layout, offsets)
        if is_plain_copy(node):
            return self.terms(copied(node), index)
        if node.name == "stack":
            axis = node.argument("dim")
            return [
                Term(term.source, np.flatnonzero(inside)[term.columns], term.offsets, term.weights)
                for number, piece in enumerate(node.inputs)
                if (inside := index[axis] == number).any()
                for term in self.terms(piece, np.delete(index[:, inside], axis, axis=0))
            ]
        if node.name == "cat":
            shapes = [piece.shape for piece in node.inputs]
            return [
                Term(term.source, np.flatnonzero(inside)[term.columns], term.offsets, term.weights)
                for piece, inside, local in split_by_piece(shapes, node.argument("dim"), index)
                for term in self.terms(node.inputs[piece], local)
            ]
        if (table := _angle_table(node)) is not None:
            self.tables[table.value] = table
            rotated = next(operand for operand in node.inputs if operand is not table)
            return _scaled(self.terms(rotated, index), sample(table, index))
        ones = np.ones(len(offsets))
        if node.name == "neg":
            return _scaled(self.terms(node.inputs[0], index), -ones)
        sign = node.argument("alpha") * (-1 if node.name == "sub" else 1)
        first, second = (self.terms(operand, index) for operand in node.inputs)
        return first + _scaled(second, sign * ones)


def _is_part(node: Node, turned: set[Node], calls: Unclaimed) -> bool:
    if node not in calls:
        return False
    if node in turned or node.name == "neg":
        return True
    if is_plain_copy(node):
        return node.inputs[-1].value.dtype.is_complex == node.output.dtype.is_complex
    return node.name in _JOINS and any(use.node and use.node.name == "neg" for use in node.inputs)


def _scaled(terms: list[Term], factors: NDArray[np.float64]) -> list[Term]:
    return [
        Term(term.source, term.columns, term.offsets, term.weights * factors[term.columns])
        for term in terms
    ]


def pairings(width: int) -> dict[str, Integers]:
    """For each layout, the positions of the first and of the second members of a row's pairs."""
    every = np.arange(width)
    return {"halves": every.reshape(2, -1), "pairs": every.reshape(-1, 2).T}


def _layouts(terms: list[Term], width: int) -> tuple[str, str] | None:
    """How inputs and results are paired, if the terms rotate every pair of a row."""
    offsets = np.unique(np.concatenate([term.offsets for term in terms]))
    if len({term.source.value for term in terms}) != 1 or len(offsets) != width:
        return None
    matrix = np.zeros((width, width))
    reads = np.zeros((width, width), dtype=bool)
    for term in terms:
        where = (term.columns, np.searchsorted(offsets, term.offsets))
        np.add.at(matrix, where, term.weights)
        reads[where] = True
    # Results may come out in the other order: queries and keys are then permuted alike.
    for layout, (first, second) in pairings(width).items():
        for result_layout, (low, high) in pairings(width).items():
            blocks = [(low, first), (low, second), (high, first), (high, second)]
            cos, minus_sin, sin, cos_again = (matrix[block] for block in blocks)
            only_pairs = sum(int(reads[block].sum()) for block in blocks) == reads.sum()
            if only_pairs and np.allclose(cos, cos_again) and np.allclose(sin, -minus_sin):
                return layout, result_layout
    return None
