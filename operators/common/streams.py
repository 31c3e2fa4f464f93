"""Describes a tensor's way between DRAM and the cores, and cuts it into legal DMA descriptors."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

#: A nest of loops over a tensor as (count, stride) in elements, outermost first.
Loops = tuple[tuple[int, int], ...]

#: DMA moves words of two bfloat16, so every offset, stride and run is a multiple of this.
WORD = 2

_MAX_RUN = 1023 * WORD
_MAX_ROWS = 1023
_MAX_REPEATS = 64
_MAX_STRIDE = 2**20 * WORD
_ONCE = (1, 0)


class Stream(NamedTuple):
    """One DMA channel to or from the host. It moves a tile for each of `cores` in turn.

    All the cores of an entry get the same tile. The last of `loops` has stride 1.
    """

    offset: int
    loops: Loops
    cores: tuple[tuple[int, ...], ...]

    @property
    def elements(self) -> int:
        return math.prod(count for count, _ in self.loops)

    @property
    def run(self) -> int:
        """The elements that lie together."""
        return _merged(self.loops)[-1][0]

    def descriptors(self) -> Iterator[tuple[int, Loops]]:
        """The offset and the four loops of each transfer."""
        unrolled, (repeats, stride), inner = _lowered(self.loops)
        for steps in itertools.product(*([i * by for i in range(n)] for n, by in unrolled)):
            for done in range(0, repeats, _MAX_REPEATS):
                outermost = (min(_MAX_REPEATS, repeats - done), stride)
                yield self.offset + sum(steps) + done * stride, (outermost, *inner)


@dataclass(frozen=True)
class Flow:
    """All the streams of one bfloat16 tensor. A core holds `depth` tiles of `tile` elements.

    Streams may run over either end of the tensor, which is then given margins.
    """

    tile: int
    streams: tuple[Stream, ...]
    depth: int = 2

    @property
    def start(self) -> int:
        """Where the tensor begins in its buffer."""
        lowest = min(stream.offset for stream in self.streams)
        return max(-lowest, lowest % WORD)

    @property
    def size(self) -> int:
        """Of the buffer, up to the last element that is moved."""
        return self.start + max(
            stream.offset + sum((count - 1) * stride for count, stride in stream.loops) + 1
            for stream in self.streams
        )

    @property
    def is_aligned(self) -> bool:
        """Whether everything moves in whole words."""
        return (
            self.tile % WORD == 0
            and len({stream.offset % WORD for stream in self.streams}) == 1
            and all(_is_aligned(stream.loops) for stream in self.streams)
        )

    @property
    def transfers(self) -> int:
        return sum(_count(_lowered(stream.loops)) for stream in self.streams)


class _Lowered(NamedTuple):
    """The sequence spells out `unrolled`, and cuts `repeated` into as many pieces as it must."""

    unrolled: Loops
    repeated: tuple[int, int]
    inner: Loops


def _count(lowered: _Lowered) -> int:
    pieces = -(-lowered.repeated[0] // _MAX_REPEATS)
    return pieces * math.prod(count for count, _ in lowered.unrolled)


@functools.lru_cache(maxsize=1024)
def _merged(loops: Loops) -> Loops:
    """The fewest loops that visit the same elements."""
    merged = [loops[-1]]
    for count, stride in reversed(loops[:-1]):
        inner_count, inner_stride = merged[0]
        if stride == inner_count * inner_stride:
            merged[0] = (count * inner_count, inner_stride)
        elif count > 1:
            merged.insert(0, (count, stride))
    return tuple(merged)


@functools.lru_cache(maxsize=1024)
def _is_aligned(loops: Loops) -> bool:
    *outer, (run, _) = _merged(loops)
    return run % WORD == 0 and all(stride % WORD == 0 for _, stride in outer)


@functools.lru_cache(maxsize=1024)
def _lowered(loops: Loops) -> _Lowered:
    return min(_lowerings(list(_merged(loops))), key=_count)


def _lowerings(loops: list[tuple[int, int]]) -> Iterator[_Lowered]:
    # A descriptor that is contiguous may be of any length.
    yield _finished(loops[:-1], (_ONCE, _ONCE, loops[-1]))
    *outer, run = _cut_last(loops, _MAX_RUN, WORD)
    for choice in (outer, _cut_last(outer, _MAX_ROWS, 1)):
        rest = list(choice)
        rows = rest.pop() if _can_step(rest) and rest[-1][0] <= _MAX_ROWS else _ONCE
        planes = rest.pop() if _can_step(rest) else _ONCE
        yield _finished(rest, (planes, rows, run))


def _can_step(loops: list[tuple[int, int]]) -> bool:
    return bool(loops) and 0 < loops[-1][1] <= _MAX_STRIDE


def _finished(outer: list[tuple[int, int]], inner: Loops) -> _Lowered:
    if outer and outer[-1][1] <= _MAX_STRIDE:
        return _Lowered(tuple(outer[:-1]), outer[-1], inner)
    return _Lowered(tuple(outer), _ONCE, inner)


def _cut_last(loops: list[tuple[int, int]], most: int, multiple: int) -> list[tuple[int, int]]:
    """With the last loop made into two, if it counts past `most`."""
    if not loops or loops[-1][0] <= most:
        return loops
    count, stride = loops[-1]
    inner = next(size for size in range(most, 0, -multiple) if count % size == 0)
    return [*loops[:-1], (count // inner, inner * stride), (inner, stride)]
