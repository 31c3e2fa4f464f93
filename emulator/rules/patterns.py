"""What one DMA descriptor can express: host transfers and FIFO layouts."""

import math
from collections.abc import Sequence

from iron_analyze.emulator.api.fifos import HOST, Link, ObjectFifoHandle
from iron_analyze.emulator.api.statements import Transfer
from iron_analyze.emulator.devices import (
    MAX_HOST_REPEATS,
    MAX_LAYOUT_SIZE,
    SHIM,
    WORD_BYTES,
    TileLimits,
)
from iron_analyze.emulator.errors import DesignError, Location, NotModelledError, check_limit

Dimensions = Sequence[tuple[int, int]]

_MAX_FIFO_REPEATS = 256


def is_contiguous(dimensions: Dimensions) -> bool:
    span = 1
    for size, stride in reversed(dimensions):
        if size > 1 and stride != span:
            return False
        span *= size
    return True


def _last_index(dimensions: Dimensions) -> int:
    return sum((size - 1) * stride for size, stride in dimensions)


def _words(what: str, elements: int, itemsize: int, location: Location) -> int:
    if elements * itemsize % WORD_BYTES:
        raise DesignError(
            "granularity",
            f"{what} is {elements * itemsize} bytes; DMA needs a multiple of {WORD_BYTES}",
            location,
            hint="pad to whole words; to reorder smaller elements, use a kernel",
        )
    return elements * itemsize // WORD_BYTES


def _check_steps(
    subject: str, dimensions: Dimensions, itemsize: int, limits: TileLimits, location: Location
) -> None:
    what = f"{subject} has {{}} dimensions on a {limits.name}"
    check_limit("pattern", what, len(dimensions), limits.dimensions, location)
    *outer, (run, inner_stride) = dimensions
    _words(f"the innermost run of {subject}", run, itemsize, location)
    if inner_stride != 1 and itemsize != WORD_BYTES:
        raise DesignError(
            "granularity",
            f"{subject} has an innermost stride of {inner_stride} on {itemsize}-byte elements; "
            f"DMA moves {WORD_BYTES}-byte words, so it must be 1",
            location,
        )
    for size, stride in dimensions if inner_stride != 1 else outer:
        words = _words(f"a stride of {subject}", stride, itemsize, location)
        if size > 1:
            what = f"{subject} has a stride of {{}} words on a {limits.name}"
            check_limit("pattern", what, words, limits.max_stride_words, location)


def _check_sizes(
    subject: str, dimensions: Dimensions, itemsize: int, limits: TileLimits, location: Location
) -> None:
    """The innermost size is held in words, and the outermost that a descriptor has in none."""
    *outer, (run, _) = dimensions
    what = f"the innermost run of {subject} is {{}} words on a {limits.name}"
    check_limit("pattern", what, run * itemsize // WORD_BYTES, limits.max_size, location)
    for size, _ in outer[-1:]:
        what = f"the second size of {subject} is {{}} on a {limits.name}"
        check_limit("pattern", what, size, limits.max_size, location)


def check_transfer(transfer: Transfer) -> None:
    subject, location, tensor = str(transfer), transfer.location, transfer.tensor.type
    itemsize = tensor.dtype.itemsize
    dimensions = transfer.tap.transformation_dims
    last = transfer.tap.offset + _last_index(dimensions)
    what = f"{subject} reaches element {{}} of a tensor of {tensor.size}"
    check_limit("pattern-range", what, last, tensor.size - 1, location)
    _words(f"the offset of {subject}", transfer.tap.offset, itemsize, location)
    _check_steps(subject, dimensions, itemsize, SHIM, location)
    (repeats, _), *inner = [(1, 0)] * (SHIM.dimensions - len(dimensions)) + dimensions
    what = f"the outermost of the four sizes of {subject} is {{}}"
    check_limit("pattern", what, repeats, MAX_HOST_REPEATS, location)
    if any(size > 1 and stride == 0 for size, stride in inner):
        raise DesignError(
            "pattern",
            f"{subject} has strides {transfer.tap.strides}; only the outermost of four may be 0",
            location,
        )
    if not is_contiguous(inner):
        _check_sizes(subject, inner, itemsize, SHIM, location)
    words = math.prod(size for size, _ in inner) * itemsize // WORD_BYTES
    check_limit("pattern", f"{subject} moves {{}} words", words, SHIM.max_length_words, location)


def check_dma_end(end: ObjectFifoHandle, limits: TileLimits) -> None:
    """Checks a FIFO end that takes a DMA channel."""
    location, itemsize = end.fifo.location, end.type.dtype.itemsize
    _words(f"an object of {end.name!r}", end.type.size, itemsize, location)
    repeats = end.fifo.repeat_count if end.is_producer else None
    if end.endpoint is HOST:
        if end.layout or repeats is not None:
            problem = f"{end} is on a shim tile, which takes no layout or repeat_count"
            raise DesignError("layout", problem, location, hint="use the transfer's tap")
        return
    segments = [range(end.type.size)]
    if isinstance(link := end.endpoint, Link):
        segments = link.segments_of(end)
        if end.type.dtype.itemsize != link.owner.type.dtype.itemsize:
            raise NotModelledError(f"elements of different widths in {link}")
    if repeats is not None:
        if not isinstance(link, Link):
            raise NotModelledError(f"repeat_count on a core, as {end.name!r} has")
        what = f"{end.name!r} is repeated {{}} times"
        check_limit("layout", what, repeats, _MAX_FIFO_REPEATS, location)
    for segment in segments:
        _words(f"an offset of {end.name!r}", segment.start, itemsize, location)
        words = _words(f"a segment of {end.name!r}", len(segment), itemsize, location)
        what = f"{end.name!r} moves {{}} words at once on a {limits.name}"
        check_limit("pattern", what, words, limits.max_length_words, location)
        if end.layout:
            _check_layout(end, len(segment), limits)


def _check_layout(end: ObjectFifoHandle, elements: int, limits: TileLimits) -> None:
    subject, location = f"the layout of {end.name!r}", end.fifo.location
    _check_steps(subject, end.layout, end.type.dtype.itemsize, limits, location)
    _check_sizes(subject, end.layout, end.type.dtype.itemsize, limits, location)
    largest = max(size for size, _ in end.layout)
    check_limit("layout", f"{subject} has a size of {{}}", largest, MAX_LAYOUT_SIZE, location)
    what = f"{subject} reaches element {{}} of {elements}"
    check_limit("pattern-range", what, _last_index(end.layout), elements - 1, location)
    if (visited := math.prod(size for size, _ in end.layout)) < elements:
        raise NotModelledError(f"a layout that visits {visited} of {elements} elements ({subject})")
