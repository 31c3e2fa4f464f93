"""Deals the outputs of a convolution to the cores, by position and by channel."""

import functools
import itertools
import math
from dataclasses import dataclass

from iron_analyze.operators.common.convolution.geometry import Convolution, Cut, Shape, strides_of
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    COLUMNS,
    CORES_PER_COLUMN,
    PANEL,
    ceil_div,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.streams import Loops, Stream
from iron_analyze.operators.common.weights import padded


@dataclass(frozen=True)
class Spread:
    """Who makes which outputs. Cores that share positions share a stream of windows."""

    convolution: Convolution
    images: Cut
    cuts: tuple[Cut, ...]
    #: Streams of weights, the cores that split each, and the output channels of a core's tile.
    weight_streams: int
    sharing: int
    channels: int

    @functools.cached_property
    def positions(self) -> int:
        return self.cuts[1].computed * self.cuts[2].computed

    @functools.cached_property
    def results(self) -> int:
        """Of each channel of a tile."""
        return self.cuts[1].results * self.cuts[2].results

    @functools.cached_property
    def position_parts(self) -> int:
        return math.prod(cut.parts for cut in (self.images, *self.cuts))

    @functools.cached_property
    def position_steps(self) -> int:
        return math.prod(cut.steps for cut in (self.images, *self.cuts))

    @functools.cached_property
    def channel_parts(self) -> int:
        return self.weight_streams * self.sharing

    @functools.cached_property
    def streams(self) -> int:
        """Of inputs, weights and outputs."""
        joins = ceil_div(self.channel_parts, CORES_PER_COLUMN)
        return self.position_parts * (1 + joins) + self.weight_streams

    @functools.cached_property
    def channel_steps(self) -> int:
        return ceil_div(self.convolution.out_channels, self.channel_parts * self.channels)

    @functools.cached_property
    def tiles(self) -> int:
        return self.convolution.groups * self.channel_steps * self.position_steps

    @functools.cached_property
    def width(self) -> int:
        """Each panel of channels is followed by those of its other phases."""
        return round_up(round_up(self.channels, PANEL) * self.convolution.phases, COLUMNS)

    @functools.cached_property
    def output_shape(self) -> Shape:
        channels = self.channel_steps * self.channel_parts * self.channels
        outer = self.convolution.output_shape[:2]
        return *outer, channels, *(cut.covered * cut.axis.phases for cut in self.cuts)

    @functools.cached_property
    def starts(self) -> list[Shape]:
        """The first image and output of each part of the positions."""
        return list(itertools.product(*(cut.starts for cut in (self.images, *self.cuts))))

    def cores_of(self, position_part: int) -> range:
        return range(position_part * self.channel_parts, (position_part + 1) * self.channel_parts)

    def readers_of(self, position_part: int) -> tuple[tuple[int, ...], ...]:
        """All get the same windows, unless each has its own group of a bundle."""
        cores = self.cores_of(position_part)
        return tuple(zip(cores)) if self.convolution.bundle > 1 else (tuple(cores),)

    def tile_loops(self, group: int, channels: int, image: int, axes: Shape) -> Loops:
        """The loops over output tiles, in a tensor that each step moves through by these."""
        pairs = zip((self.images, *self.cuts), (image, *axes), strict=True)
        outer = (self.convolution.groups, group), (self.channel_steps, channels)
        return *outer, *((cut.steps, cut.tile * stride) for cut, stride in pairs)

    @functools.cached_property
    def output_streams(self) -> tuple[Stream, ...]:
        image, group, channel, *axes = strides_of(self.output_shape)
        share = self.channels * channel
        moves = tuple(cut.axis.phases * by for cut, by in zip(self.cuts, axes, strict=True))
        outer = self.tile_loops(group, self.channel_parts * share, image, moves)
        inner = (self.cuts[1].results, axes[1]), (self.cuts[2].results, 1)
        return tuple(
            Stream(
                joined[0] * share + sum(map(int.__mul__, starts, (image, *moves))),
                (*outer, (len(joined) * self.channels, channel), *inner),
                tuple((self.cores_of(part)[index],) for index in joined),
            )
            for part, starts in enumerate(self.starts)
            for joined in in_columns(self.cores_of(part))
        )

    def dealt(self, rows: Array) -> Array:
        """(groups, out * phases, ...) as (groups, step, stream, core, column of a tile, ...)."""
        phases = self.convolution.phases
        groups, _, *rest = rows.shape
        dealt = (groups, self.channel_steps, self.weight_streams, self.sharing)
        rows = padded(rows, (groups, self.output_shape[2] * phases, *rest))
        rows = rows.reshape(*dealt, self.channels, phases, *rest)
        rows = padded(rows, (*dealt, round_up(self.channels, PANEL), phases, *rest))
        rows = rows.reshape(*dealt, -1, PANEL, phases, *rest).swapaxes(5, 6)
        return padded(rows.reshape(*dealt, -1, *rest), (*dealt, self.width, *rest))
