"""Turns a region of calls into one formula over rows, by following one row back through it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iron_analyze.registry.formula import (
    MAX_LENGTH,
    Formula,
    apply,
    instantiate,
    named,
    number,
    parse,
    reads_whole_rows,
)
from iron_analyze.registry.patterns import simplify
from iron_analyze.scan.recognise import arithmetic
from iron_analyze.scan.recognise.group import copied, distinct, is_plain_copy, known_number
from iron_analyze.scan.trace.graph import Node, Origin, Use, whole
from iron_analyze.scan.trace.indexing import Integers, flat_index, index_of, offsets_of
from iron_analyze.scan.trace.values import as_array, evaluate

#: Without a reduction, this many elements of a row are followed.
_PROBED = 1 << 14
_LARGEST_READ_MASK = 1 << 22
_ACTIVATION_NAMES = "xyzuv"
_SIDES = ("where(x, value, 0)", "where(x, 0, value)")


class _NotRowsError(Exception):
    """The region's reductions do not run along the row that was tried."""


@dataclass(frozen=True)
class Operand:
    """A tensor that a formula reads."""

    #: The views that lead from the region's result down to it.
    trail: tuple[Use, ...]
    #: For how many neighbouring elements of a row it has one value; None for all that were tried.
    run: int | None
    #: What the host makes of it first, each a formula of `x`.
    preparations: tuple[Formula, ...] = ()

    @property
    def use(self) -> Use:
        return self.trail[-1]


@dataclass(frozen=True)
class Lowered:
    formula: Formula
    operands: dict[str, Operand]
    attributes: dict[str, Any]
    #: The result's axis that rows run along; None if they are runs of its elements in order.
    axis: int | None


def lower(root: Node, region: Collection[Node]) -> Lowered | None:
    """None if the region is not one function applied to every row."""
    size = root.output.layout.size
    rows = list(_candidate_rows(root, region))
    while rows:
        width, axis, index = rows.pop(0)
        walk = _Walk(region, width)
        try:
            formula = walk.formula(whole(root.output), index)
        except _NotRowsError:
            continue
        runs = [o.run for o in walk.operands.values() if o.use.origin == Origin.ACTIVATION]
        run = min((run for run in runs if run and run > 1), default=width)
        if run < width and width % run == 0 and not reads_whole_rows(formula):
            # An operand with one value for each part of a row makes those parts the rows.
            shape = root.output.layout.shape
            rows.append((run, None, flat_index(shape, np.arange(size - run, size))))
            continue
        formula = simplify(arithmetic.tidy(formula))
        if _length(formula) > MAX_LENGTH // 12:
            return None
        names = _readable_names([walk.operands[name].use for name in formula.names()])
        renamed = dict(zip(formula.names(), names, strict=True))
        formula = formula.substitute({named(old): named(new) for old, new in renamed.items()})
        found = {new: walk.operands[old] for old, new in renamed.items()}
        attributes = {
            "formula": str(formula),
            "operands": {name: _role(found[name], size, width, root) for name in found},
            "prepared": [name for name in found if found[name].use.origin != Origin.ACTIVATION],
            "rows": size // width,
            "width": width,
            "size": size,
        }
        return Lowered(formula, found, attributes, axis)
    return None


def _candidate_rows(
    root: Node, region: Collection[Node]
) -> Iterator[tuple[int, int | None, Integers]]:
    """Row lengths, each with its axis and the index of the last such row of the result."""
    shape, size = root.output.layout.shape or (1,), root.output.layout.size

    def along(axis: int, length: int) -> Integers:
        index = np.repeat(np.array(shape, dtype=np.int64)[:, None] - 1, length, axis=1)
        index[axis] = np.arange(length)
        return index[len(shape) - len(root.output.layout.shape) :]

    reducing = [
        n for n in region if n.name in arithmetic.REDUCTIONS or n.name in arithmetic.ROWWISE
    ]
    if not reducing:
        axis = _channel_axis(shape, [use for node in region for use in node.inputs])
        yield shape[axis], axis, along(axis, min(shape[axis], _PROBED))
        return
    first = reducing[0]
    width = math.prod(first.inputs[0].shape[axis] for axis in arithmetic.reduced_axes(first))
    if size % width == 0:
        yield width, None, flat_index(shape, np.arange(size - width, size))
        yield from ((width, a, along(a, width)) for a, n in enumerate(shape[:-1]) if n == width)


def _channel_axis(shape: tuple[int, ...], uses: list[Use]) -> int:
    """The last axis, unless operands show that channels come first, as in an image."""
    per_channel = [
        use
        for use in uses
        if len(shape) > 2
        and use.shape[1 - len(shape) :] == (shape[1], *[1] * (len(shape) - 2))
        and (len(shape) > 3 or use.origin == Origin.WEIGHT)
    ]
    return 1 if per_channel and shape[1] > 1 else len(shape) - 1


class _Walk:
    def __init__(self, region: Collection[Node], width: int) -> None:
        self.region, self.width = region, width
        self.operands: dict[str, Operand] = {}
        self._trail: list[Use] = []
        self._done: dict[tuple[Any, ...], Formula] = {}

    def formula(self, use: Use, index: Integers) -> Formula:
        offsets = offsets_of(use.layout, index)
        key = (use.value, offsets.tobytes())
        if key not in self._done:
            if use.node is not None and use.node in self.region:
                self._trail.append(use)
                self._done[key] = self._call(use.node, index_of(use.value.layout, offsets)[0])
                self._trail.pop()
            elif (value := known_number(use)) is not None:
                self._done[key] = number(value)
            else:
                name = f"operand{len(self.operands)}"
                self.operands[name] = Operand((*self._trail, use), _first_change(offsets))
                self._done[key] = named(name)
        return self._done[key]

    def _call(self, node: Node, index: Integers) -> Formula:
        if is_plain_copy(node):
            source = self.formula(copied(node), index)
            truncates = (
                copied(node).value.dtype.is_floating_point > node.output.dtype.is_floating_point
            )
            if truncates:
                raise _NotRowsError
            return source
        if node.name in arithmetic.REDUCTIONS:
            index = self._reduced_row(node, index)
        elif node.name in arithmetic.ROWWISE:
            self._check_is_row(node, index)
        template = arithmetic.template(node)
        assert template is not None
        if template.function == "where" and template.arguments[0].name:
            condition = node.argument(template.arguments[0].name)
            if (uniform := _uniform_truth(condition)) is not None:
                template = template.arguments[1 if uniform else 2]
        arguments = {named(name): self._argument(node, name, index) for name in template.names()}
        return self._with_host_help(template.substitute(arguments))

    def _argument(self, node: Node, name: str, index: Integers) -> Formula:
        given = self.width if name == "count" else node.argument(name)
        if isinstance(given, Use):
            return self.formula(given, index)
        return arithmetic.absent(name) if given is None else number(given)

    def _with_host_help(self, formula: Formula) -> Formula:
        """The host can invert a weight, and can turn a fixed mask into factors and offsets."""
        match formula.function, formula.arguments:
            case "/", (dividend, divisor) if self._is_prepared(divisor):
                return apply("*", dividend, self._derived(divisor, parse("1 / x")))
            case "where", (mask, *branches) if self._is_prepared(mask):
                terms = [
                    self._derived(mask, instantiate(side, value=branch))
                    if branch.is_number
                    else apply("*", branch, self._derived(mask, instantiate(side, value=number(1))))
                    for side, branch in zip(_SIDES, branches, strict=True)
                    if branch != number(0)
                ]
                return apply("+", *terms) if len(terms) == 2 else next(iter(terms), number(0))
        return formula

    def _is_prepared(self, formula: Formula) -> bool:
        return bool(formula.name) and self.operands[formula.name].use.origin != Origin.ACTIVATION

    def _derived(self, operand: Formula, preparation: Formula) -> Formula:
        plain, name = self.operands[operand.name], f"{operand.name} as {preparation}"
        self.operands[name] = replace(plain, preparations=(*plain.preparations, preparation))
        return named(name)

    def _reduced_row(self, node: Node, index: Integers) -> Integers:
        """The input elements behind the one result that the whole row shares."""
        shape, axes = node.inputs[0].shape, arithmetic.reduced_axes(node)
        lengths = tuple(shape[axis] for axis in axes)
        if (index != index[:, :1]).any() or math.prod(lengths) != self.width:
            raise _NotRowsError
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        row = np.zeros((len(shape), self.width), dtype=np.int64)
        row[kept] = index[kept if len(index) == len(shape) else slice(None), :1]
        row[axes] = flat_index(lengths, np.arange(self.width))
        return row

    def _check_is_row(self, node: Node, index: Integers) -> None:
        shape, axes = node.inputs[0].shape, arithmetic.reduced_axes(node)
        others = np.delete(index, axes, axis=0)
        if (others != others[:, :1]).any() or math.prod(shape[a] for a in axes) != self.width:
            raise _NotRowsError


def _first_change(offsets: Integers) -> int | None:
    return int(np.argmax(offsets != offsets[0])) or None


def _uniform_truth(mask: Use) -> bool | None:
    """What a known mask is everywhere, as the padding mask of an unpadded input is."""
    if mask.origin != Origin.KNOWN or mask.value.layout.size > _LARGEST_READ_MASK:
        return None
    values = as_array(evaluate(whole(mask.value)))
    return bool(values.all()) if values.all() == values.any() else None


def _role(operand: Operand, size: int, width: int, root: Node) -> str:
    use, count = operand.use, distinct(operand.use)
    if use.origin == Origin.ACTIVATION and (use.layout.distinct >= size or count == size):
        return "full"
    if count == 1:
        return "scalar"
    if operand.run is None and width > 1:
        return "column"
    # An activation that is one row per sample is served one sample at a time.
    samples = root.output.layout.shape[0] if use.origin == Origin.ACTIVATION else 1
    if count in (width, width * samples):
        return "row"
    return "full" if count >= size else "tiled"


def _readable_names(uses: list[Use]) -> list[str]:
    """x, y, z for activations and w, w2, w3 for what the host prepares."""
    names, activations, prepared = [], 0, 0
    for use in uses:
        if use.origin == Origin.ACTIVATION:
            few = activations < len(_ACTIVATION_NAMES)
            names.append(_ACTIVATION_NAMES[activations] if few else f"x{activations + 1}")
            activations += 1
        else:
            prepared += 1
            names.append("w" if prepared == 1 else f"w{prepared}")
    return names


def _length(formula: Formula) -> int:
    """The steps in the formula's text, where a shared part is written out each time."""
    lengths: dict[Formula, int] = {}
    for part in formula.parts():
        lengths[part] = 1 + sum(lengths[argument] for argument in part.arguments)
    return lengths[formula]
