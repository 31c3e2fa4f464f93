"""The definitions of the convolutions, in float32, for any number of axes."""

from collections.abc import Iterator, Sequence

import numpy as np

from iron_analyze.operators.common.host import Array

Setting = int | Sequence[int]


def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Setting = 1,
    padding: Setting = 0,
    padding_end: Setting | None = None,
    dilation: Setting = 1,
    groups: int = 1,
) -> Array:
    end = padding if padding_end is None else padding_end
    stride_, before, after, dilation_ = _per_axis(x, stride, padding, end, dilation)
    signal = np.pad(_grouped(x, groups), [(0, 0)] * 3 + list(zip(before, after, strict=True)))
    reach = (np.array(weight.shape[2:]) - 1) * dilation_ + 1
    sizes = (signal.shape[3:] - reach) // stride_ + 1
    result = sum(
        matrices @ signal[window].reshape(*signal.shape[:3], -1)
        for matrices, window in _taps(weight, groups, sizes, stride_, dilation_)
    )
    return _with_bias(np.reshape(result, (len(x), -1, *sizes)), bias)


def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Array:
    stride_, cropped, added, dilation_ = _per_axis(x, stride, padding, output_padding, dilation)
    signal, sizes = _grouped(x, groups), np.array(x.shape[2:])
    full = (sizes - 1) * stride_ + (np.array(weight.shape[2:]) - 1) * dilation_ + 1 + added
    result = np.zeros((len(x), groups, weight.shape[1], *full), np.float32)
    for matrices, window in _taps(weight, groups, sizes, stride_, dilation_):
        products = matrices.swapaxes(1, 2) @ signal.reshape(*signal.shape[:3], -1)
        result[window] += products.reshape(*result.shape[:3], *sizes)
    kept = result[:, :, :, *map(slice, cropped, full - cropped)]
    return _with_bias(kept.reshape(len(x), -1, *kept.shape[3:]), bias)


def _per_axis(x: Array, *settings: Setting) -> list[Array]:
    return [np.broadcast_to(setting, x.ndim - 2) for setting in settings]


def _grouped(x: Array, groups: int) -> Array:
    return x.astype(np.float32).reshape(len(x), groups, -1, *x.shape[2:])


def _taps(
    weight: Array, groups: int, sizes: Array, stride: Array, dilation: Array
) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    """Each tap's matrix for each group, and the `sizes` positions that it meets."""
    grouped = weight.astype(np.float32).reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(weight.shape[2:]):
        first = tap * dilation
        window = map(slice, first, first + (sizes - 1) * stride + 1, stride)
        yield np.ascontiguousarray(grouped[(..., *tap)]), (*[slice(None)] * 3, *window)


def _with_bias(result: Array, bias: Array | None) -> Array:
    if bias is None:
        return result
    biased: Array = result + bias.astype(np.float32).reshape(-1, *[1] * (result.ndim - 2))
    return biased
