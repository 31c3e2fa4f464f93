"""The definition of `dequantize`, in float32."""

import ml_dtypes
import numpy as np

from iron_analyze.operators.common.host import Array

FLOATS = {
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
    "mxfp8": ml_dtypes.float8_e4m3fn,
    "mxfp6_e2m3": ml_dtypes.float6_e2m3fn,
    "mxfp6_e3m2": ml_dtypes.float6_e3m2fn,
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "nvfp4": ml_dtypes.float4_e2m1fn,
}


def reference(
    codes: Array,
    scales: Array,
    zeros: Array | None = None,
    offsets: Array | None = None,
    *,
    format: str = "int4",
    group_size: int | None = None,
    block: tuple[int, int] | None = None,
) -> Array:
    rows, inputs = codes.shape
    height, width = block or (1, group_size or inputs)

    def spread(values: Array) -> Array:
        return values.astype(np.float32).repeat(height, 0).repeat(width, 1)[:rows, :inputs]

    if format in FLOATS:
        values = codes.view(FLOATS[format]).astype(np.float32)
    else:
        middle = 2 ** (int(format.removeprefix("int")) - 1)
        values = codes.astype(np.float32) - (middle if zeros is None else spread(zeros))
    weights: Array = values * spread(scales)
    return weights if offsets is None else weights + spread(offsets)
