"""The tensor that a model is traced with: a shape and a history, but no elements."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from iron_analyze.scan.trace.graph import Layout, Use, Value, map_nested
from iron_analyze.scan.trace.values import as_array, evaluate

_CPU = torch.device("cpu")


@dataclass(eq=False, slots=True)
class Storage:
    """Shared by a tensor and its views, so that a write through one is seen by all."""

    value: Value


class TracedTensor(torch.Tensor):
    """Claims to be on the CPU, so that models take the same branches as in a real run."""

    traced_storage: Storage
    traced_layout: Layout

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def view_of(storage: Storage, layout: Layout) -> "TracedTensor":
        tensor: TracedTensor = torch.Tensor._make_wrapper_subclass(
            TracedTensor, *layout, dtype=storage.value.dtype, device=_CPU
        )
        tensor.traced_storage = storage
        tensor.traced_layout = layout
        return tensor

    @staticmethod
    def holding(value: Value) -> "TracedTensor":
        return TracedTensor.view_of(Storage(value), value.layout)

    @property
    def use(self) -> Use:
        return Use(self.traced_storage.value, self.traced_layout)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Outside a trace, as in a table that transformers cached, it acts as its value."""
        args = map_nested(TracedTensor._real, args, cls)
        kwargs = {k: map_nested(TracedTensor._real, v, cls) for k, v in (kwargs or {}).items()}
        return function(*args, **kwargs)

    def _real(self) -> torch.Tensor:
        real: torch.Tensor = getattr(_get_current_dispatch_mode(), "read", evaluate)(self.use)
        return real

    # These read memory directly, without a call that a dispatch mode would see.

    def numpy(self, *, force: bool = False) -> Any:
        return as_array(self._real()).copy()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.numel() != 1 or self.is_floating_point():
            raise TypeError("only integer tensors of one element can be an index")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        # Experts are looked up by names such as f"expert_{index}".
        is_index = not self.dim() and not self.is_floating_point()
        return format(self.item(), spec) if is_index else repr(self)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"TracedTensor({list(self.shape)}, {self.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "TracedTensor":
        copy = TracedTensor.view_of(Storage(self.traced_storage.value), self.traced_layout)
        copy.__dict__ = {**self.__dict__, **copy.__dict__}
        return copy
