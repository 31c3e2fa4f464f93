"""The selective scan of Mamba-1, which has a decay for each channel and state."""

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import LANES, ROWS, round_up
from iron_analyze.operators.common.recurrence.launching import in_blocks, launch, measure
from iron_analyze.operators.common.recurrence.tiling import MAX_TILE_TOKENS, Field, Recurrence
from iron_analyze.operators.selective_scan.design import selective_scan

_SCRATCH_BYTES_PER_TOKEN = 384


class SelectiveScan:
    """The time step is softplus(dt + dt_bias). With `z`, results are multiplied by silu(z)."""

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
        z: Array | None = None,
    ) -> tuple[Array, Array]:
        """Returns the results, shaped like `x`, and the new float32 state."""
        sizes = measure(
            "a d dt_bias state",
            x=(x, "batch channels tokens"),
            dt=(dt, "batch channels tokens"),
            a=(a, "channels state_size"),
            b=(b, "batch state_size tokens"),
            c=(c, "batch state_size tokens"),
            d=(d, "channels"),
            dt_bias=(dt_bias, "channels"),
            state=(state, "batch channels state_size"),
            z=(z, "batch channels tokens"),
        )
        check_limits(__file__, "selective_scan", **sizes, gate=z is not None)
        state = np.zeros((len(x), *a.shape), np.float32) if state is None else state
        streams = {"x": x, "dt": dt} | ({} if z is None else {"z": z})
        weights = np.concatenate([in_blocks(each).astype(np.float32) for each in (d, dt_bias)], -1)
        fields = {name: in_blocks(each.swapaxes(1, 2)) for name, each in streams.items()}
        fields |= {"b": b.swapaxes(1, 2), "c": c.swapaxes(1, 2)}
        fields["channels"] = np.broadcast_to(weights, (len(x), 1, *weights.shape))
        recurrence = _recurrence(sizes["state_size"], z is not None)
        y, new = launch(selective_scan, recurrence, fields, state, a)
        return np.ascontiguousarray(y.swapaxes(1, 2)), new


def _recurrence(state_size: int, gated: bool) -> Recurrence:
    rows = round_up(state_size, ROWS)
    return Recurrence(
        shared=(Field("b", bfloat16, rows), Field("c", bfloat16, rows)),
        own=(
            Field("x", bfloat16, LANES),
            Field("dt", bfloat16, LANES),
            Field("channels", np.float32, 2 * LANES, per_token=False),
            *[Field("z", bfloat16, LANES)] * gated,
        ),
        rows=rows,
        transposed=True,
        scratch_bytes=MAX_TILE_TOKENS * _SCRATCH_BYTES_PER_TOKEN,
        token_cycles=(0, 55 * rows + 450),
        tile_cycles=(60, 650),
        options=(gated,),
        weighted=True,
    )
