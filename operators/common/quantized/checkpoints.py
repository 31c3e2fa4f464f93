"""Reads one layer's tensors, as each kind of checkpoint stores them.

Parameters are named as the tensors are. FP8 tensors may be given as their bytes.
"""

import numpy as np
from ml_dtypes import float8_e4m3fn

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.quantized.formats import FORMATS
from iron_analyze.operators.common.quantized.matrix import Quantized

_MX_BLOCK, _NVFP4_BLOCK = (1, 32), (1, 16)


def from_awq(qweight: Array, qzeros: Array, scales: Array) -> Quantized:
    """The `gemm` version: a word has 8 outputs of one input, the even ones first."""

    def outputs(words: Array) -> Array:
        fields = _fields(words, 4).reshape(len(words), -1, 2, 4)
        return fields.swapaxes(2, 3).reshape(len(words), -1).T

    block = _block(len(qweight) // len(scales), scales.T)
    return Quantized("int4", outputs(qweight), scales.T, outputs(qzeros), block=block)


def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array,
    *,
    bits: int,
    checkpoint_format: str = "gptq",
) -> Quantized:
    """`gptq` stores each zero less one, and `gptq_v2` as it is."""
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f"checkpoint_format must be gptq or gptq_v2, not {checkpoint_format}")
    order, size = np.argsort(g_idx, kind="stable"), int(np.count_nonzero(g_idx == 0))
    inputs = np.arange(len(order))
    if not size or not np.array_equal(g_idx[order], inputs // size):
        raise ValueError("g_idx must put as many inputs in each group but the last")
    zeros = _fields(qzeros, bits)[:, : scales.shape[1]].T + np.uint8(checkpoint_format == "gptq")
    return Quantized(
        f"int{bits}",
        _fields(qweight.T, bits)[:, order],
        scales.T,
        zeros & 2**bits - 1,
        block=_block(size, scales.T),
        order=None if np.array_equal(order, inputs) else order,
    )


def from_compressed_tensors(
    weight_packed: Array,
    weight_scale: Array,
    weight_shape: Array,
    weight_zero_point: Array | None = None,
    *,
    bits: int,
) -> Quantized:
    """`pack-quantized`, whose signed codes and zeros are stored with 2 ** (bits - 1) added."""
    rows, inputs = map(int, weight_shape)
    scales, zeros = _as_matrix(weight_scale), None
    if weight_zero_point is not None and weight_zero_point.dtype == np.int8:
        zeros = _as_matrix(weight_zero_point).astype(np.int16) + 2 ** (bits - 1)
    elif weight_zero_point is not None:
        zeros = _fields(weight_zero_point.T, bits)[:, :rows].T
    codes = _fields(weight_packed, bits)[:, :inputs]
    block = _block(inputs // scales.shape[1], scales)
    return Quantized(f"int{bits}", codes, scales, zeros, block=block)


def from_int8(weight: Array, weight_scale: Array) -> Quantized:
    """Signed bytes with no zero point, as compressed-tensors' `int-quantized` has them."""
    if weight.dtype != np.int8:
        raise ValueError(f"weight must be int8, not {weight.dtype}")
    scales = _as_matrix(weight_scale)
    block = _block(weight.shape[-1] // scales.shape[1], scales)
    return Quantized("int8", weight.view(np.uint8) ^ 0x80, scales, block=block)


def from_mlx(weight: Array, scales: Array, biases: Array, *, bits: int) -> Quantized:
    """The `affine` mode: code * scale + bias."""
    codes, zeros = _fields(weight, bits), np.zeros(scales.shape, np.uint8)
    block = _block(codes.shape[1] // scales.shape[1], scales)
    return Quantized(f"int{bits}", codes, scales, zeros, biases, block)


def from_fp8(
    weight: Array,
    weight_scale: Array,
    *,
    block: tuple[int, int] | None = None,
    format: str = "fp8_e4m3",
) -> Quantized:
    """With `block`, the config's `weight_block_size`, the scales are named `weight_scale_inv`."""
    scales = _as_matrix(weight_scale)
    scales = _powers_of_two(scales) if scales.itemsize == 1 else scales
    return Quantized(format, _fields(weight, 8), scales, block=block and (block[0], block[1]))


def from_mx(blocks: Array, scales: Array, *, format: str = "mxfp4") -> Quantized:
    """gpt-oss, compressed-tensors and MLX all put the first code in the lowest bits."""
    if not format.startswith("mx") or format not in FORMATS:
        known = ", ".join(name for name in FORMATS if name.startswith("mx"))
        raise ValueError(f"the format must be one of {known}, not {format}")
    codes = _fields(blocks.reshape(len(blocks), -1), FORMATS[format].bits)
    return Quantized(format, codes, _powers_of_two(scales), block=_MX_BLOCK)


def from_nvfp4(weight_packed: Array, weight_scale: Array, weight_global_scale: Array) -> Quantized:
    """compressed-tensors' `nvfp4-pack-quantized`, whose FP8 scales are over a global one."""
    scales = _fields(weight_scale, 8).view(float8_e4m3fn).astype(np.float32)
    scales /= np.asarray(weight_global_scale, np.float32)
    return Quantized("nvfp4", _fields(weight_packed, 4), scales, block=_NVFP4_BLOCK)


def _fields(words: Array, bits: int) -> Array:
    """Each row as a string of bits, lowest first, cut into codes of one byte each."""
    if words.ndim != 2 or (words.itemsize > 1 and words.dtype.kind not in "iu"):
        raise ValueError(
            f"packed codes must be a matrix of integers, not {words.shape} {words.dtype}"
        )
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    if bits == 4:
        return np.stack([data & 15, data >> 4], axis=-1).reshape(len(data), -1)
    stream = np.unpackbits(data, axis=1, count=8 * data.shape[1] // bits * bits, bitorder="little")
    return np.packbits(stream.reshape(len(data), -1, bits), axis=-1, bitorder="little")[..., 0]


def _powers_of_two(e8m0: Array) -> Array:
    exponents = _fields(e8m0, 8)
    if (exponents == 255).any():
        raise ValueError("the scales hold a NaN")
    return (exponents.astype(np.uint32) << 23).view(np.float32)


def _as_matrix(values: Array) -> Array:
    return values if np.ndim(values) == 2 else np.reshape(values, (-1, 1))


def _block(group_size: int, scales: Array) -> tuple[int, int] | None:
    return (1, group_size) if scales.shape[1] > 1 else None
