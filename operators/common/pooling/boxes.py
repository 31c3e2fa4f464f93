"""Cuts a tensor (planes, *sizes) into boxes, which DMA can often reach where they lie."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.dealing import Share
from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.plan import LANES, round_up
from iron_analyze.operators.common.streams import WORD, Flow, Stream


@dataclass(frozen=True, eq=False)
class Cut:
    """Along an axis of `size`, boxes of `extent` begin at `starts`. They may overhang its ends."""

    size: int
    starts: Array
    extent: int

    @functools.cached_property
    def step(self) -> int | None:
        """None unless the boxes are evenly spaced."""
        steps = set(np.diff(self.starts).tolist()) or {0}
        return steps.pop() if len(steps) == 1 and min(steps) >= 0 else None


class Part(NamedTuple):
    """A column's work: its share of the planes, at a range of the boxes along each axis."""

    share: Share
    ranges: tuple[range, ...]


class Boxes(NamedTuple):
    """A tile is one box of `planes` planes, of which there are `groups` such runs.

    If `copied`, the host lays the tiles end to end, box by box.
    """

    cuts: tuple[Cut, ...]
    planes: int
    groups: int
    copied: bool

    @property
    def tile(self) -> int:
        values = self.planes * math.prod(cut.extent for cut in self.cuts)
        return max(round_up(values, WORD), LANES) if self.copied else values

    @property
    def counts(self) -> list[int]:
        return [len(cut.starts) for cut in self.cuts]

    def flow(self, parts: Sequence[Part]) -> Flow:
        return Flow(self.tile, tuple(map(self._stream, parts)))

    def _stream(self, part: Part) -> Stream:
        if self.copied:
            *steps, group, _ = strides([*self.counts, self.groups, self.tile])
            origin, tile = 0, [(self.tile, 1)]
        else:
            plane, *pitches = strides([self.planes, *(cut.size for cut in self.cuts)])
            axes = list(zip(self.cuts, pitches, strict=True))
            steps, group = [(cut.step or 0) * pitch for cut, pitch in axes], self.planes * plane
            origin = sum(int(cut.starts[0]) * pitch for cut, pitch in axes)
            tile = [(self.planes, plane), *((cut.extent, pitch) for cut, pitch in axes)]
        walks = list(zip((*part.ranges, part.share.tiles), (*steps, group), strict=True))
        offset = origin + sum(each.start * step for each, step in walks)
        loops = (*((len(each), step) for each, step in walks), *tile)
        return Stream(offset, loops, tuple(zip(part.share.cores)))

    def gathered(self, x: Array) -> Array:
        """The copied tiles. Where a box overhangs, it repeats the edge."""
        tiles = np.zeros((math.prod(self.counts) * self.groups, self.tile), x.dtype)
        places = self._places(len(x)).reshape(len(tiles), -1)
        tiles[:, : places.shape[1]] = x.ravel()[places]
        return counted(tiles)

    def scattered(self, tiles: Array, planes: int) -> Array:
        """The tensor that copied tiles make up."""
        whole = np.zeros((self.groups * self.planes, *(cut.size for cut in self.cuts)), tiles.dtype)
        tiles = tiles.reshape(-1, self.tile)
        places = self._places(len(whole)).reshape(len(tiles), -1)
        whole.ravel()[places] = tiles[:, : places.shape[1]]
        return counted(whole[:planes])

    def _places(self, planes: int) -> Array:
        """The flat index of each value of (*boxes, planes, *extents)."""
        rank = len(self.cuts)
        plane, *pitches = strides([planes, *(cut.size for cut in self.cuts)])
        places = np.minimum(np.arange(self.groups * self.planes), planes - 1) * plane
        places = places.reshape(-1, *[1] * rank)
        for axis, (cut, pitch) in enumerate(zip(self.cuts, pitches, strict=True)):
            along = np.clip(cut.starts[:, None] + np.arange(cut.extent), 0, cut.size - 1)
            others = set(range(2 * rank + 1)) - {axis, rank + 1 + axis}
            places = places + np.expand_dims(along * pitch, sorted(others))
        return places


def strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
