"""The sizes of a convolution, and how one of its axes is cut into tiles."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from iron_analyze.operators.common.plan import COLUMNS, Loop, balanced, ceil_div, round_up
from iron_analyze.operators.common.streams import WORD, Loops

Shape = tuple[int, ...]


class Axis(NamedTuple):
    """`before` and `after` are the zeros around the input, or if negative, inputs left out.

    In a transposed convolution each position gives `phases` neighbouring results, of which the
    first `skipped` and the last `surplus` are not kept. Skipping any takes one more position.
    """

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    phases: int = 1
    skipped: int = 0
    surplus: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def out(self) -> int:
        return (self.before + self.size + self.after - self.reach) // self.stride + 1

    @property
    def results(self) -> int:
        return self.out * self.phases - self.surplus

    @property
    def is_one_patch(self) -> bool:
        is_plain = self.before == 0 and self.phases == self.out == 1
        return is_plain and self.size == self.kernel == self.reach

    @property
    def reads_padding(self) -> bool:
        end = (self.out - 1 + bool(self.skipped)) * self.stride + self.reach - self.before
        return self.before > 0 or end > self.size


class Convolution(NamedTuple):
    """Always in three dimensions. Channels are counted per group."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]
    #: The true groups that count as one. Each has `in_channels`, and a share of `out_channels`.
    bundle: int = 1

    @property
    def input_shape(self) -> Shape:
        channels = self.bundle * self.in_channels
        return self.batch, self.groups, channels, *(axis.size for axis in self.axes)

    @property
    def output_shape(self) -> Shape:
        return self.batch, self.groups, self.out_channels, *(axis.results for axis in self.axes)

    @property
    def reads_padding(self) -> bool:
        return any(axis.reads_padding for axis in self.axes)

    @property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.axes)

    def bundled(self, count: int) -> "Convolution":
        """Narrow groups have too few channels to share out, so cores take one each of a bundle."""
        return self._replace(
            groups=self.groups // count, out_channels=count * self.out_channels, bundle=count
        )

    def flattened(self) -> "Convolution":
        """A pointwise convolution sees its positions as one row, which tiles with less waste."""
        if any(axis != Axis(axis.size) for axis in self.axes):
            return self
        return self._replace(axes=(Axis(1), Axis(1), Axis(math.prod(self.input_shape[3:]))))


class Cut(NamedTuple):
    """An axis in `parts` for different cores, each made `tile` outputs at a time.

    An input tile serves `taps` of the kernel: all of them, or one at each step of a loop.
    """

    axis: Axis
    tile: int
    parts: int = 1
    taps: int = 1

    @property
    def steps(self) -> int:
        return ceil_div(self.axis.out, self.parts * self.tile)

    @property
    def computed(self) -> int:
        return self.tile + bool(self.axis.skipped)

    @property
    def results(self) -> int:
        return self.tile * self.axis.phases

    @property
    def covered(self) -> int:
        """The outputs that the cores make, which is more than there are if tiles overrun."""
        span = self.steps * self.tile
        return max(
            span, round_up(self.axis.out, math.gcd(self.tile, WORD)) if self.parts > 1 else 0
        )

    @property
    def starts(self) -> list[int]:
        """Of each part. The last overlaps the one before, so that it ends with the axis."""
        span = self.steps * self.tile
        return [min(part * span, self.covered - span) for part in range(self.parts)]

    @property
    def useful(self) -> int:
        return min(self.tile, self.axis.out) + bool(self.axis.skipped)

    def extent(self, stride: int) -> int:
        """The inputs under a tile, padding included, if its outputs are `stride` apart."""
        return (self.useful - 1) * stride + (self.taps - 1) * self.axis.dilation + 1


@dataclass(frozen=True)
class Window:
    """The input that a core is sent for one tile of outputs, from each of its channels.

    It is one slice deep. Where it lies outside the input, the core puts zeros in place of
    whatever it was sent.
    """

    convolution: Convolution
    cuts: tuple[Cut, ...]
    #: The length of an input row on the device.
    pitch: int
    #: Whether the core pads a copy of the window, so that the window needs no room for padding.
    is_copied: bool = False
    #: Whether odd channels are sent from one value earlier, so as to start on a word.
    is_skewed: bool = False

    def is_whole(self, cut: Cut) -> bool:
        """Whether the window is the input itself along this axis."""
        is_one_tile = cut.tile >= cut.axis.out and cut.taps == cut.axis.kernel
        return (
            is_one_tile and cut.axis.before >= 0 and (self.is_copied or not cut.axis.reads_padding)
        )

    @property
    def row_step(self) -> int:
        """Rows that no tap reads are not sent."""
        cut = self.cuts[1]
        return cut.axis.stride if cut.taps == 1 and not cut.axis.reads_padding else 1

    @functools.cached_property
    def strides(self) -> tuple[int, int]:
        """From one output to the next, in rows and columns of the window."""
        return self.cuts[1].axis.stride // self.row_step, self.cuts[2].axis.stride

    @property
    def can_stay_in_place(self) -> bool:
        """Whether the microkernel can find patches in it, with no gathering."""
        down, across = self.strides
        return across == 2 or (across == 1 and (down == 1 or self.cuts[1].computed == 1))

    @functools.cached_property
    def extents(self) -> tuple[int, int]:
        down, across = self.strides
        return self.cuts[1].extent(down), self.cuts[2].extent(across)

    @functools.cached_property
    def rows(self) -> int:
        cut = self.cuts[1]
        return ceil_div(cut.axis.size, self.row_step) if self.is_whole(cut) else self.extents[0]

    @functools.cached_property
    def columns(self) -> int:
        """A core reads no fewer than COLUMNS values of a channel."""
        if self.is_whole(self.cuts[2]):
            return self.pitch + self.is_skewed
        return round_up(max(self.extents[1], ceil_div(COLUMNS, self.rows)) + self.is_skewed, WORD)

    @functools.cached_property
    def size(self) -> int:
        return self.rows * self.columns

    @functools.cached_property
    def input_shape(self) -> Shape:
        return *self.convolution.input_shape[:-1], self.pitch

    @property
    def settings(self) -> tuple[int, ...]:
        """In the order of `Window` in window.h."""
        return self.size, self.columns, *self.convolution.input_shape[3:], *self.extents

    def loops(self, planes: int) -> Loops:
        """Over the windows of so many channels."""
        channel = math.prod(self.input_shape[3:])
        channels: Loops = ((planes, channel),)
        if self.is_skewed:
            channels = (planes // 2, 2 * channel), (2, channel - 1)
        return *channels, (self.rows, self.row_step * self.pitch), (self.columns, 1)

    def origin(self, starts: Shape) -> Shape:
        """The input under the first tap of the outputs at `starts`."""
        pairs = zip(starts, self.convolution.axes, strict=True)
        return tuple(start * axis.stride - axis.before for start, axis in pairs)

    def offset(self, starts: Shape) -> int:
        """Where that window begins within a channel."""
        z, y, x = self.origin(starts)
        y, x = (
            0 if self.is_whole(cut) else at for cut, at in zip(self.cuts[1:], (y, x), strict=True)
        )
        return (z * self.convolution.axes[1].size + y) * self.pitch + x

    def copied(self, output_shape: Shape) -> int:
        """The elements that the host moves, if the cores write an output of this shape."""
        inputs = copied(self.convolution.input_shape, self.input_shape)
        return inputs + copied(self.convolution.output_shape, output_shape)

    def variants(self) -> Iterator["Window"]:
        """With the input as it is, and with rows that the host pads to whole words."""
        least = ceil_div(COLUMNS, self.rows) if self.is_whole(self.cuts[2]) else 0
        if self.pitch >= least:
            yield self
            if self.pitch % WORD and self.rows == 1 and not self.is_copied:
                yield replace(self, is_skewed=True)
        if (pitch := round_up(max(self.pitch, least), WORD)) != self.pitch:
            yield replace(self, pitch=pitch)

    def tile_loops(self) -> list[Loop]:
        """They move a cursor of (step, channel, z, y, x)."""
        return [
            Loop(cut.steps, cursor_moves(index, cut.tile * cut.axis.stride))
            for index, cut in enumerate(self.cuts)
        ]


def cursor_moves(axis: int, distance: int, step: int = 0) -> Shape:
    return step, 0, *(distance * (index == axis) for index in range(3))


def strides_of(shape: Shape) -> Shape:
    return tuple(math.prod(shape[index + 1 :]) for index in range(len(shape)))


def copied(shape: Shape, padded_shape: Shape) -> int:
    """The elements that the host must move; none if the padding all comes after them."""
    first = next((index for index, size in enumerate(shape) if size > 1), len(shape))
    return 0 if shape[first + 1 :] == padded_shape[first + 1 :] else math.prod(shape)


def cuts_within(axis: Axis, most: int, parts: int = 1, multiple: int = 1) -> set[Cut]:
    """Even tiles of about `most` outputs or fewer, and the largest that overrun nothing."""
    share = round_up(ceil_div(axis.out, parts), multiple)
    tiles = {balanced(share, most, multiple)}
    if parts == 1:
        sizes = range(round_up(min(most, share), multiple), most // 3, -multiple)
        tiles.add(next((size for size in sizes if share % size == 0), min(tiles)))
        if axis.out <= most:
            tiles.add(axis.out)
    return {
        Cut(axis, tile, ceil_div(axis.out, round_up(share, tile)), axis.kernel) for tile in tiles
    }
