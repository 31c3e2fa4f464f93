"""The largest or smallest values of each row, in order, and where they are."""

import math

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine, ceil_div
from iron_analyze.operators.common.streams import WORD
from iron_analyze.operators.top_k.design import top_k
from iron_analyze.operators.top_k.tiling import parts_of_row, tile_rows


class TopK:
    """x (..., width) gives values of its own type and int32 indices, both (..., k), best first.

    Of equal values, the first wins. NaN is above infinity, and -0 comes back as 0.
    """

    def __init__(self, *, k: int, smallest: bool = False) -> None:
        if not isinstance(k, int | np.integer):
            raise ValueError(f"k must be a whole number, not {k!r}")
        self.k, self.smallest = int(k), bool(smallest)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        x = np.atleast_1d(x)
        if x.dtype not in (np.float32, bfloat16):
            raise ValueError(
                f"x must be float32 or bfloat16, not {x.dtype}: convert it with .astype"
            )
        rows, width = math.prod(x.shape[:-1]), x.shape[-1]
        check_limits(__file__, "select", function="topk", rows=rows, width=width, inner=1, k=self.k)
        if self.k > width:
            raise ValueError(f"k must be at most the row's {width} values, not {self.k}")
        scores = x if x.flags.c_contiguous else counted(x.copy())
        values, indices = self._choose(scores.reshape(rows, width))
        return values.reshape(*x.shape[:-1], self.k), indices.reshape(*x.shape[:-1], self.k)

    def _choose(self, x: Array) -> tuple[Array, Array]:
        rows, width = x.shape
        parts = parts_of_row(rows, width, self.k, Machine.current().cores)
        if parts == 1:
            return self._launch(x)
        length = ceil_div(width, parts)
        # Padding is the worst value and comes last, so it loses every tie.
        padded = np.full((rows, parts * length), np.nan if self.smallest else -np.inf, x.dtype)
        padded[:, :width] = x
        finalists, places = self._launch(counted(padded).reshape(-1, length))
        values, chosen = self._choose(counted(finalists.copy()).reshape(rows, -1))
        within_part = np.take_along_axis(places.reshape(rows, -1), chosen, axis=1)
        return values, counted(chosen // self.k * length + within_part)

    def _launch(self, x: Array) -> tuple[Array, Array]:
        rows, width = x.shape
        tiling = tile_rows(rows, width, self.k, x.itemsize // 2, Machine.current().columns)
        outputs = tiling.outputs
        best = iron.zeros(outputs.size, dtype=bfloat16)
        top_k(
            to_device(x.view(bfloat16), (rows, tiling.pitch * tiling.halves), tiling.inputs.size),
            best,
            tiling=tiling,
            smallest=self.smallest,
        )
        tiles = from_device(best, (rows, tiling.passes, outputs.tile))
        indices, values = np.split(tiles, [WORD * tiling.results], axis=-1)
        return self._joined(values.view(x.dtype)), self._joined(indices.view(np.int32))

    def _joined(self, by_pass: Array) -> Array:
        """The results of a single pass stay where they are."""
        rows, passes, _ = by_pass.shape
        whole = by_pass[:, 0] if passes == 1 else counted(by_pass.reshape(rows, -1))
        return whole[:, : self.k]
