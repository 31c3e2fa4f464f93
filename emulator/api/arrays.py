"""Array and scalar types, as designs spell them."""

import math
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator.errors import DesignError, NotModelledError

_DTYPES_BY_NAME = {
    "bf16": bfloat16,
    "f32": np.float32,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
}


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def is_array_type(spelling: object) -> bool:
    return get_origin(spelling) is np.ndarray


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer)


def scalar_type(spelling: Any) -> np.dtype[Any]:
    if not (isinstance(spelling, type) and issubclass(spelling, np.generic)):
        raise DesignError("type", f"{spelling!r} is not a NumPy scalar type such as np.int32")
    dtype = np.dtype(spelling)
    if dtype.kind not in "iu" and spelling not in (np.float32, bfloat16):
        raise NotModelledError(f"elements of type {dtype.name}")
    return dtype


def array_type(spelling: object) -> ArrayType:
    """Reads `np.ndarray[shape, np.dtype[scalar]]`."""
    match get_args(spelling):
        case (tuple() as shape, dtype) if is_array_type(spelling) and get_args(dtype):
            if not all(is_integer(size) and size > 0 for size in shape):
                raise DesignError("type", f"the shape {shape} must hold positive integers")
            return ArrayType(tuple(map(int, shape)), scalar_type(get_args(dtype)[0]))
    raise DesignError(
        "type",
        f"{spelling!r} is not an array type",
        hint="write np.ndarray[(rows, columns), np.dtype[bfloat16]]",
    )


class Typed:
    """Anything that shows the shape and element type of an array."""

    type: ArrayType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> Any:
        return self.type.dtype.type


def np_ndarray_type_get_shape(ndarray_type: object) -> tuple[int, ...]:
    return array_type(ndarray_type).shape


def np_ndarray_type_get_dtype(ndarray_type: object) -> Any:
    return array_type(ndarray_type).dtype.type


def str_to_dtype(dtype_str: str) -> Any:
    if dtype_str not in _DTYPES_BY_NAME:
        raise DesignError("type", f"{dtype_str!r} is none of {', '.join(_DTYPES_BY_NAME)}")
    return _DTYPES_BY_NAME[dtype_str]


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)
