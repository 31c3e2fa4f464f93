"""Transposed convolutions, which upsample sound and images.

With a stride of s, every s-th result meets the same taps of the kernel. Each of those s phases
is an ordinary convolution of the input, so no zeros are put between its values.
"""

import math
from collections.abc import Sequence

import numpy as np

from iron_analyze.operators.common.convolution.geometry import Axis
from iron_analyze.operators.common.convolution.operator import (
    ConvolutionOperator,
    Setting,
    each_axis,
)
from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.plan import ceil_div
from iron_analyze.operators.common.weights import Packed, bfloat16_array, checked_bias
from iron_analyze.operators.conv_transpose.design import conv_transpose

# A core interleaves phases if it can hold them all for eight channels, and has channels enough.
_MOST_PHASES = 16
_LEAST_CHANNELS = 4


class ConvTranspose(ConvolutionOperator):
    """x (batch, in, ...) and weight (in, out / groups, ...), as torch's conv_transpose1d and 2d."""

    kind, rank, op_file, design = "conv_transpose", None, __file__, conv_transpose

    def __init__(
        self,
        *,
        stride: Setting = 1,
        padding: Setting = 0,
        output_padding: Setting = 0,
        dilation: Setting = 1,
        groups: int = 1,
        bfp16: bool = False,
    ) -> None:
        super().__init__(
            stride=stride, padding=padding, dilation=dilation, groups=groups, bfp16=bfp16
        )
        self.output_padding = output_padding

    def __call__(self, x: Array, weight: Array | Packed, bias: Array | None = None) -> Array:
        x, weight = bfloat16_array("x", x), Packed.of(weight)
        given = self._checked_axes(x, weight.array, transposed=True)
        added = each_axis("output_padding", self.output_padding, len(given), 0)
        axes = list(map(_in_phases, given, added))
        if min(axis.results for axis in axes) < 1:
            raise ValueError(f"a padding of {self.padding} leaves no output from x {x.shape}")
        channels = weight.array.shape[1]
        bias = checked_bias(bias, channels * self.groups)
        key = (self.groups, *((axis.stride, axis.dilation) for axis in given))
        filters = weight.derived(key, lambda array: _phase_filters(array, given, self.groups))
        phases = math.prod(axis.phases for axis in axes)
        if phases == 1 or (phases <= _MOST_PHASES and channels >= _LEAST_CHANNELS):
            return self._convolve(x, filters, bias, axes)
        apart = [Axis(*axis[:5], after=axis.after + bool(axis.skipped)) for axis in axes]
        biases = None if bias is None else np.repeat(bias, phases)
        return _interleaved(self._convolve(x, filters, biases, apart), axes)


def _in_phases(axis: Axis, added: int) -> Axis:
    """The axis of the ordinary convolution that makes the phases."""
    phases = axis.stride
    results = (axis.size - 1) * phases + axis.reach - 2 * axis.before + added
    taps, positions = ceil_div(axis.reach, phases), ceil_div(results, phases)
    dropped, skipped = divmod(axis.before, phases)
    before = taps - 1 - dropped
    after = positions + taps - 1 - before - axis.size
    return Axis(axis.size, taps, 1, 1, before, after, phases, skipped, positions * phases - results)


def _phase_filters(weight: Array, axes: Sequence[Axis], groups: int) -> Array:
    """As (out * phases, in / groups, taps...)."""
    inputs, outputs, rank = len(weight) // groups, weight.shape[1], len(axes)
    split = [(ceil_div(axis.reach, axis.stride), axis.stride) for axis in axes]
    spread = np.zeros((*weight.shape[:2], *map(math.prod, split)), weight.dtype)
    spread[:, :, *(slice(0, axis.reach, axis.dilation) for axis in axes)] = weight
    spread = spread.reshape(groups, inputs, outputs, *(size for pair in split for size in pair))
    taps, phases = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    filters = np.flip(spread, tuple(taps)).transpose(0, 2, *phases, 1, *taps)
    return filters.reshape(-1, inputs, *(count for count, _ in split))


def _interleaved(apart: Array, axes: Sequence[Axis]) -> Array:
    """From (batch, out * phases, positions...)."""
    batch, _, *positions = apart.shape
    rank = len(axes)
    split = apart.reshape(batch, -1, *(axis.phases for axis in axes), *positions)
    order = (index for axis in range(2, 2 + rank) for index in (rank + axis, axis))
    sizes = (count * axis.phases for count, axis in zip(positions, axes, strict=True))
    whole = split.transpose(0, 1, *order).reshape(batch, -1, *sizes)
    kept = (slice(axis.skipped, axis.skipped + axis.results) for axis in axes)
    return counted(np.ascontiguousarray(whole[:, :, *kept]))
