"""The scan of Mamba-2, which has one decay for each head."""

import math

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import LANES, ROWS, ceil_div, round_up
from iron_analyze.operators.common.recurrence.launching import by_group, in_blocks, launch, measure
from iron_analyze.operators.common.recurrence.tiling import Field, Recurrence, float_word
from iron_analyze.operators.common.weights import padded
from iron_analyze.operators.ssd_scan.design import ssd_scan

_SCRATCH_BYTES = 704
_FEW_TOKENS = 32


class SsdScan:
    """The time step is softplus(dt + dt_bias), held within `step_limit`.

    That is a pair of numbers, or text such as "0.001 to inf", which is how `check` gives it.
    """

    def __init__(self, *, step_limit: tuple[float, float] | str | None = None) -> None:
        ends = step_limit.split(" to ") if isinstance(step_limit, str) else step_limit
        try:
            low, high = map(float, (0, math.inf) if ends is None else ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if not low <= high:
            raise ValueError(f"step_limit must be a lowest and a highest step, not {step_limit!r}")
        self.step_limit = low, high

    def __call__(
        self,
        x: Array,
        dt: Array,
        a: Array,
        b: Array,
        c: Array,
        d: Array,
        dt_bias: Array,
        state: Array | None = None,
    ) -> tuple[Array, Array]:
        """Returns the results, shaped like `x`, and the new float32 state."""
        sizes = measure(
            "dt a d dt_bias state",
            x=(x, "batch tokens heads head_dim"),
            dt=(dt, "batch tokens heads"),
            a=(a, "heads"),
            b=(b, "batch tokens groups state_size"),
            c=(c, "batch tokens groups state_size"),
            d=(d, "heads"),
            dt_bias=(dt_bias, "heads"),
            state=(state, "batch heads head_dim state_size"),
        )
        check_limits(__file__, "ssd_scan", **sizes, softplus=True)
        batch, tokens, heads, head_dim = x.shape
        groups, state_size = b.shape[2:]
        if heads % groups:
            raise ValueError(f"the {groups} groups must divide the {heads} heads")
        # For a few tokens, half-empty vectors cost less than padding the state.
        lanes = LANES // 2 if head_dim % LANES == LANES // 2 and tokens <= _FEW_TOKENS else LANES
        blocks = ceil_div(head_dim, lanes)

        def by_block(array: Array) -> Array:
            return by_group(array.reshape(*array.shape[:2], groups, -1, array.shape[-1]))

        weights = np.stack([each.astype(np.float32) for each in (a, d, dt_bias)], -1)
        fields = {
            "b": by_group(b),
            "c": by_group(c),
            "x": by_block(in_blocks(x, lanes)),
            "dt": by_block(dt.repeat(blocks, 2)[..., None]),
            "head": by_block(np.tile(weights.repeat(blocks, 0), (batch, 1, 1, 1))),
        }
        # A head fills whole blocks.
        shape = (batch, heads, blocks * lanes, state_size)
        old = np.zeros(shape, np.float32) if state is None else padded(state, shape)
        recurrence = self._recurrence(state_size, lanes)
        y, new = launch(ssd_scan, recurrence, fields, old.reshape(batch * groups, -1, state_size))
        y = y.reshape(batch, groups, tokens, -1).swapaxes(1, 2).reshape(batch, tokens, heads, -1)
        new = np.ascontiguousarray(new.reshape(shape)[:, :, :head_dim])
        if head_dim % lanes:
            counted(old)
            counted(new)
        return np.ascontiguousarray(y[..., :head_dim]), new

    def _recurrence(self, state_size: int, lanes: int) -> Recurrence:
        rows = round_up(state_size, ROWS)
        return Recurrence(
            shared=tuple(Field(name, bfloat16, round_up(rows, LANES)) for name in "bc"),
            own=(
                Field("x", bfloat16, LANES),
                Field("dt", np.float32, 1),
                Field("head", np.float32, 3, per_token=False),
            ),
            rows=rows,
            transposed=True,
            scratch_bytes=_SCRATCH_BYTES,
            token_cycles=(130, 6.6 * rows + 120),
            tile_cycles=(60, 500),
            options=tuple(map(float_word, self.step_limit)),
            lanes=lanes,
        )
