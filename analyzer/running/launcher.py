"""Calls one operator with torch tensors, and keeps the weights that it has packed."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from ml_dtypes import bfloat16

from iron_analyze.registry import Kernel
from iron_analyze.registry.patterns import Binding
from iron_analyze.scan.trace.graph import Origin, Use, map_nested


class UnboundError(Exception):
    """The traced calls cannot be put in the form that the operator takes."""


@dataclass(frozen=True)
class Float32:
    """An operand that is not rounded to bfloat16, such as a recurrent state."""

    tensor: torch.Tensor


@dataclass(frozen=True)
class Weight:
    """An operand that is made from `sources` once, if only parameters decide them."""

    sources: tuple[Use | None, ...]
    make: Callable[[], torch.Tensor]
    #: Whether it goes through the operator's `pack`, where it has one.
    packs: bool = True


@dataclass(frozen=True)
class Launcher:
    kernel: Kernel
    operator: type
    settings: Mapping[str, Any]
    #: For a formula, what the kernel's names stand for.
    binding: Binding | None = None
    _instance: list[Any] = field(default_factory=list, init=False)
    _weights: dict[Hashable, Any] = field(default_factory=dict)

    def but(self, **settings: Any) -> "Launcher":
        return replace(self, settings={**self.settings, **settings})

    def takes(self, setting: str) -> bool:
        return setting in inspect.signature(self.operator).parameters

    def __call__(self, *operands: Any, **optional: Any) -> Any:
        if not self._instance:
            taken = filter(self.takes, self.settings)
            self._instance.append(self.operator(**{name: self.settings[name] for name in taken}))
        named = {name: self._array(item) for name, item in optional.items() if item is not None}
        result = self._instance[0](*map(self._array, operands), **named)
        return tuple(map(_tensor, result)) if isinstance(result, tuple) else _tensor(result)

    def _array(self, operand: Any) -> Any:
        if operand is None:
            return None
        if isinstance(operand, Float32):
            return operand.tensor.contiguous().numpy()
        if not isinstance(operand, Weight):
            if not operand.is_floating_point():
                return operand.contiguous().numpy()
            return operand.to(torch.bfloat16).contiguous().view(torch.int16).numpy().view(bfloat16)
        try:
            key = (operand.make.__code__, map_nested(_recipe, operand.sources, Use))
        except UnboundError:
            return self._array(operand.make())
        if key not in self._weights:
            array = self._array(operand.make())
            pack = getattr(self._instance[0], "pack", None) if operand.packs else None
            self._weights[key] = pack(array) if pack else array
        return self._weights[key]


def _recipe(use: Use) -> Hashable:
    """Equal, in any pass, for values that are made from the same parameters in the same way."""
    if use.value.name and use.origin == Origin.WEIGHT:
        return use
    if use.node is None or use.origin == Origin.ACTIVATION:
        raise UnboundError
    arguments = map_nested(_recipe, (use.node.args, tuple(use.node.kwargs.items())), Use)
    return (use.node.function, arguments, use.node.outputs.index(use.value), use.layout)


def _tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype == bfloat16:
        return torch.from_numpy(np.ascontiguousarray(array).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.copy())
