"""Convolutions over time, which may be causal and go on from an earlier call."""

from typing import Any

import numpy as np

from iron_analyze.operators.common.convolution.operator import ConvolutionOperator, Setting
from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.weights import Packed, bfloat16_array
from iron_analyze.operators.conv1d.design import conv1d


class Conv1d(ConvolutionOperator):
    """x (batch, in, time), as torch.nn.functional.conv1d.

    With `causal`, only the start is padded: by `padding`, or by the kernel's reach if that is more.
    """

    kind, rank, op_file, design = "conv1d", 1, __file__, conv1d

    def __init__(
        self,
        *,
        stride: Setting = 1,
        padding: Setting = 0,
        padding_end: Setting | None = None,
        dilation: Setting = 1,
        groups: int = 1,
        causal: bool = False,
        bfp16: bool = False,
    ) -> None:
        super().__init__(
            stride=stride,
            padding=padding,
            padding_end=0 if causal else padding_end,
            dilation=dilation,
            groups=groups,
            bfp16=bfp16,
        )
        self.causal = causal

    def __call__(
        self,
        x: Array,
        weight: Array | Packed,
        bias: Array | None = None,
        state: Array | None = None,
    ) -> Any:
        """`state` (batch, in, steps) holds earlier inputs, which replace the zeros at the start.

        With it, the result is the output and the state for the next call.
        """
        x, weight = bfloat16_array("x", x), Packed.of(weight)
        (axis,) = self._checked_axes(x, weight.array)
        if self.causal:
            axis = axis._replace(before=max(axis.before, axis.reach - 1))
        if state is None:
            return self._convolve(x, weight, bias, [axis])
        state = bfloat16_array("state", state)
        if state.shape[:-1] != x.shape[:-1] or state.shape[-1] < axis.before:
            least = (*x.shape[:-1], axis.before)
            raise ValueError(f"state must have the shape {least} or be longer, not {state.shape}")
        if axis.size % axis.stride:
            raise ValueError(f"with a state, {axis.size} steps must be a multiple of the stride")
        # The rows get a length that DMA can address while they are being copied anyway.
        spare = (axis.before + axis.size) % 2
        pieces = [state[..., state.shape[-1] - axis.before :], x, np.zeros_like(x[..., :spare])]
        joined = counted(np.concatenate(pieces, axis=-1))
        axis = axis._replace(size=joined.shape[-1], before=0, after=axis.after - spare)
        kept = min(x.shape[-1], state.shape[-1])
        new_state = np.concatenate([state[..., kept:], x[..., x.shape[-1] - kept :]], axis=-1)
        return self._convolve(joined, weight, bias, [axis]), counted(new_state)
