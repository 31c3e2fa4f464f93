"""Blocks of rows on the host, in the panels in which they travel."""

from collections.abc import Sequence

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, counted
from iron_analyze.operators.common.plan import PANEL, round_up
from iron_analyze.operators.common.weights import padded


def as_rows(panels: Array, height: int, columns: int) -> Array:
    """A view of flat blocks as (block, row, panel, lane). NumPy copies integers fastest."""
    return panels.view(np.uint16).reshape(-1, columns // PANEL, height, PANEL).swapaxes(1, 2)


def to_panels(x: Array, picks: Sequence[Array | slice], height: int, columns: int) -> Array:
    """A block for each of `picks`, which name rows of x."""
    if x.shape[1] % PANEL:
        x = counted(padded(x, (len(x), round_up(x.shape[1], PANEL))))
    source = np.ascontiguousarray(x).view(np.uint16).reshape(len(x), -1, PANEL)
    panels = np.zeros(len(picks) * height * columns, bfloat16)
    for block, pick in zip(as_rows(panels, height, columns), picks, strict=True):
        rows = counted(source[pick])
        block[: len(rows), : source.shape[1]] = rows
    return panels
