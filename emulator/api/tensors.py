"""Host tensors: `iron.tensor`, `iron.zeros` and their kin."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from iron_analyze.emulator.errors import DesignError


class Tensor:
    """Owns a copy of its data, as a buffer shared with the device does."""

    def __init__(self, shape_or_data: Any, dtype: DTypeLike = np.uint32, device: str = "npu"):
        self.dtype = dtype
        self.data: NDArray[Any]
        if isinstance(shape_or_data, tuple):
            self.data = np.zeros(shape_or_data, dtype)
        elif hasattr(shape_or_data, "shape") and shape_or_data.dtype != np.dtype(dtype):
            raise DesignError(
                "tensor",
                f"the array holds {shape_or_data.dtype}, but the tensor holds {np.dtype(dtype)}",
                hint="state dtype=, which defaults to uint32, and convert the array first",
            )
        else:
            self.data = np.array(shape_or_data, dtype, order="C")
        self.to(device)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def to(self, target_device: str) -> "Tensor":
        if target_device not in ("npu", "cpu"):
            raise DesignError("tensor", f"the device is {target_device!r}, not 'npu' or 'cpu'")
        self.device = target_device
        return self

    def numpy(self) -> NDArray[Any]:
        return self.data

    def numel(self) -> int:
        return self.data.size

    def fill_(self, value: float) -> None:
        self.data.fill(value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.data[index] = value

    def __len__(self) -> int:
        return len(self.data)


def zeros(*size: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    shape = size[0] if len(size) == 1 and isinstance(size[0], tuple | list) else size
    return Tensor(tuple(shape), np.float32 if dtype is None else dtype, device or "npu")


def zeros_like(other: Tensor, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return zeros(other.shape, dtype=other.dtype if dtype is None else dtype, device=device)


def full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    tensor = zeros(size, **options)
    tensor[...] = fill_value
    return tensor


def ones(*size: Any, **options: Any) -> Tensor:
    tensor = zeros(*size, **options)
    tensor.fill_(1)
    return tensor


def rand(*size: Any, generator: np.random.Generator | None = None, **options: Any) -> Tensor:
    tensor = zeros(*size, **options)
    tensor[...] = (generator or np.random).uniform(size=tensor.shape)
    tensor[tensor.data == 1] = 0  # Rounding to a narrow type can reach the open end.
    return tensor


def randint(
    low: int,
    high: int,
    size: Any,
    *,
    dtype: Any = np.int64,
    device: str | None = None,
    generator: np.random.Generator | None = None,
) -> Tensor:
    draw = generator.integers if generator else np.random.randint
    return full(size, draw(low, high, size, dtype), dtype=dtype, device=device)


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    values = np.arange(start, end, step).reshape(shape or -1)
    if dtype is None:
        dtype = np.float32 if values.dtype.kind == "f" else np.int64
    return full(values.shape, values, dtype=dtype, device=device)
