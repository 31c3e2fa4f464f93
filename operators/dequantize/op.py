"""Writes a quantised matrix out in bfloat16. linear.py multiplies by one without that."""

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.grouped.bank import Bank
from iron_analyze.operators.common.grouped.layout import Layout
from iron_analyze.operators.common.host import Array, counted, from_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import COLUMNS, Machine, balanced, ceil_div
from iron_analyze.operators.common.quantized.matrix import Quantized
from iron_analyze.operators.dequantize.design import dequantize

_MOST_WIDTH = 32
_DEPTHS = (256, 192, 128)


class Dequantize:
    """(value(code) - zero) * scale + offset in float32, rounded once, as (outputs, inputs).

    Takes a `Quantized`, or its arrays, to which the settings then apply.
    """

    def __init__(
        self,
        *,
        format: str = "int4",
        group_size: int | None = None,
        block: tuple[int, int] | None = None,
    ) -> None:
        self.format = format
        self.block = (block[0], block[1]) if block else (1, group_size) if group_size else None

    def pack(self, matrix: Quantized) -> Bank:
        """Pass the result in place of the matrix, so that it goes to the device only once."""
        return bank_of(matrix)

    def __call__(
        self,
        codes: Array | Quantized | Bank,
        scales: Array | None = None,
        zeros: Array | None = None,
        offsets: Array | None = None,
    ) -> Array:
        if isinstance(codes, np.ndarray) and scales is not None:
            codes = Quantized(self.format, codes, scales, zeros, offsets, self.block)
        elif any(each is not None for each in (scales, zeros, offsets)):
            raise ValueError("a quantised matrix brings its own scales, zeros and offsets")
        bank = bank_of(codes)
        layout, matrix = _layout(bank), bank.matrices[0]
        result = iron.zeros(layout.outputs * layout.inputs, dtype=bfloat16)
        dequantize(bank.on_device(0, layout), result, layout=layout)
        rows = from_device(result, matrix.shape, (layout.outputs, layout.inputs))
        return rows if matrix.order is None else counted(rows[:, np.argsort(matrix.order)])


def bank_of(matrix: object) -> Bank:
    """Refuses what operator.toml does not allow."""
    if isinstance(matrix, Quantized):
        matrix = Bank([matrix])
    if not (isinstance(matrix, Bank) and matrix.quantized and len(matrix.matrices) == 1):
        raise ValueError("the weight must be one quantised matrix, or codes with their scales")
    check_limits(__file__, "dequantize", **matrix.matrices[0].attributes)
    return matrix


def _layout(bank: Bank) -> Layout:
    """With a depth that needs no padding, where there is one."""
    (_, outputs, inputs), cores = bank.shape, Machine.current().cores
    width = balanced(ceil_div(outputs, cores), _MOST_WIDTH, COLUMNS)
    across = ceil_div(outputs, cores * width)
    depths = (balanced(inputs, most, COLUMNS) for most in _DEPTHS)
    depth = min(depths, key=lambda depth: -inputs % depth)
    used, down = ceil_div(outputs, across * width), ceil_div(inputs, depth)
    return Layout(used, width, across, depth, down, False, False, bank.encoding)
