"""Seeded quantised matrices, for tests and benchmarks."""

from typing import Any

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import ceil_div
from iron_analyze.operators.common.quantized.formats import FORMATS
from iron_analyze.operators.common.quantized.matrix import Quantized
from iron_analyze.operators.dequantize.reference import reference


def sample(
    format: str,
    shape: tuple[int, int],
    block: tuple[int, int] | None = None,
    *,
    scale_type: Any = np.float16,
    zeros: bool = False,
    offsets: bool = False,
    seed: int = 0,
) -> Quantized:
    """Every finite code is as likely. The MX formats get powers of two for scales."""
    generator, kind = np.random.default_rng([seed, *shape]), FORMATS[format]
    codes = generator.integers(0, 2**kind.bits, shape, np.uint8)
    if kind.first_special:
        codes[codes & 0x7F >= kind.first_special] = 0
    grid = tuple(map(ceil_div, shape, block or (1, shape[1])))
    if format.startswith("mx"):
        scales = 2.0 ** generator.integers(-9, -5, grid)
    else:
        scales = generator.normal(0, 0.01, grid).astype(scale_type)
    return Quantized(
        format,
        codes,
        scales,
        generator.integers(0, 2**kind.bits, grid) if zeros else None,
        generator.normal(0, 0.05, grid).astype(scale_type) if offsets else None,
        block,
    )


def expected_weights(matrix: Quantized) -> Array:
    arrays = matrix.codes, matrix.scales, matrix.zeros, matrix.offsets
    weights = reference(*arrays, format=matrix.format, block=matrix.block)
    return weights if matrix.order is None else weights[:, np.argsort(matrix.order)]
