"""A linear layer whose weights cross DRAM packed, and are unpacked in the cores."""

from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.grouped.bank import Bank
from iron_analyze.operators.common.grouped.design import Job
from iron_analyze.operators.common.grouped.layout import choose_layout
from iron_analyze.operators.common.grouped.panels import as_rows, to_panels
from iron_analyze.operators.common.host import Array, counted, to_device
from iron_analyze.operators.common.plan import PANEL, Machine, ceil_div
from iron_analyze.operators.common.quantized.matrix import Quantized
from iron_analyze.operators.common.weights import bfloat16_array, checked_bias
from iron_analyze.operators.dequantize.design import quantized_linear
from iron_analyze.operators.dequantize.op import bank_of


class QuantizedLinear:
    """x (..., K) @ w.T + bias (N,), for a quantised w (N, K), summed in float32.

    The weights that it multiplies by are just those that `Dequantize` gives.
    """

    def pack(self, matrix: Quantized) -> Bank:
        """Pass the result in place of `w`, so that it goes to the device only once."""
        return bank_of(matrix)

    def __call__(self, x: Array, w: Quantized | Bank, bias: Array | None = None) -> Array:
        x, bank = bfloat16_array("x", x), bank_of(w)
        _, outputs, inputs = bank.shape
        if x.shape[-1:] != (inputs,) or not x.size:
            raise ValueError(f"x must be (..., {inputs}) and not empty, but is {x.shape}")
        bias, rows = checked_bias(bias, outputs), x.reshape(-1, inputs)
        if (order := bank.matrices[0].order) is not None:
            rows = counted(rows[:, order])
        machine = Machine.current()
        layout = choose_layout(
            inputs, outputs, machine, has_bias=bias is not None, encoding=bank.encoding
        )
        height = min(
            layout.heights, key=lambda h: ceil_div(len(rows), h) * layout.seconds(h, machine)
        )
        picks = [slice(first, first + height) for first in range(0, len(rows), height)]
        job = Job(layout, height, 1, len(picks), layout.inputs)
        panels = to_device(to_panels(rows, picks, height, layout.inputs))
        result = iron.zeros(job.results, dtype=bfloat16)
        quantized_linear(panels, bank.on_device(0, layout, bias), result, job=job)
        blocks = as_rows(result.numpy(), height, layout.outputs)[:, :, : ceil_div(outputs, PANEL)]
        y = counted(blocks.copy()).reshape(len(picks) * height, -1)[: len(rows), :outputs]
        whole: Array = (y if y.flags.c_contiguous else counted(y.copy())).view(bfloat16)
        return whole.reshape(*x.shape[:-1], outputs)
