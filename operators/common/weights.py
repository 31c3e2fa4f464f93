"""Weights that stay on the device from call to call."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, to_device
from iron_analyze.operators.common.plan import LANES, PANEL


def bfloat16_array(name: str, operand: Any) -> Array:
    array = np.asarray(operand)
    if array.dtype != bfloat16:
        raise ValueError(f"{name} must be bfloat16, not {array.dtype}: convert it with .astype")
    return array


def checked_bias(bias: Any, size: int) -> Array | None:
    if bias is not None and (shape := bfloat16_array("bias", bias).shape) != (size,):
        raise ValueError(f"bias must have the shape {(size,)}, not {shape}")
    return None if bias is None else np.asarray(bias)


class Packed:
    """What `pack` returns. It refers to the weight, which must not change afterwards.

    The bias travels with the weight and the order depends on the plan, so the first call
    that needs an order makes it.
    """

    def __init__(self, weight: Any) -> None:
        self.array = bfloat16_array("weight", weight)
        self._tensors: dict[Hashable, tuple[bytes | None, Any]] = {}
        self._derived: dict[Hashable, Packed] = {}

    @classmethod
    def of(cls, weight: Any) -> "Packed":
        return weight if isinstance(weight, Packed) else cls(weight)

    def derived(self, key: Hashable, derive: Callable[[Array], Array]) -> "Packed":
        """The same weight in the form that another operator takes."""
        if key not in self._derived:
            self._derived[key] = Packed(derive(self.array))
        return self._derived[key]

    def on_device(self, layout: Hashable, bias: Array | None, arrange: Callable[[], Array]) -> Any:
        stamp = None if bias is None else bias.tobytes()
        if layout not in self._tensors or self._tensors[layout][0] != stamp:
            self._tensors[layout] = (stamp, to_device(arrange()))
        return self._tensors[layout][1]


def padded(array: Array, shape: tuple[int, ...]) -> Array:
    """With zeros at the end of each axis."""
    if array.shape == shape:
        return array
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def weight_tiles(matrices: Array, biases: Array) -> Array:
    """Tiles as the kernels take them: the bias, padded to 64 bytes, and then the panels.

    `matrices` is (..., depth, columns), and `biases` broadcasts to (..., columns).
    """
    *outer, depth, columns = matrices.shape
    head = columns + -columns % LANES
    tiles = np.zeros((*outer, head + depth * columns), bfloat16)
    tiles[..., :columns] = biases
    panels = tiles[..., head:].reshape(*outer, columns // PANEL, depth, PANEL)
    # NumPy copies integers several times faster than bfloat16.
    source = matrices.view(np.uint16).reshape(*outer, depth, columns // PANEL, PANEL)
    panels.view(np.uint16)[...] = source.swapaxes(-2, -3)
    return tiles
