"""The shapes that an ATen call returns, asked of torch's meta device once per distinct call."""

import re
from typing import Any, NamedTuple

import torch

from iron_analyze.scan.trace.graph import Layout, Use, map_nested

#: Calls whose result has a shape, or is a number, that depends on the values of their inputs.
_NEEDS_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
#: What the NPU's kernels take, whatever the checkpoint is stored in.
DTYPE = torch.bfloat16
_META = torch.device("meta")


class Spec(NamedTuple):
    """A tensor without its history."""

    layout: Layout
    dtype: torch.dtype


_results: dict[Any, Any] = {}


def needs_values(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function is torch.ops.aten.index.Tensor:
        return any(use is not None and use.value.dtype == torch.bool for use in args[1])
    if function is torch.ops.aten.repeat_interleave.Tensor and kwargs.get("output_size"):
        return False
    return any(tag in function.tags for tag in _NEEDS_VALUES)


def spec_of(tensor: torch.Tensor) -> Spec:
    layout = Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
    return Spec(layout, tensor.dtype)


def infer(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of the call, with a `Spec` in place of each tensor."""
    key = (function, _key(args), _key(tuple(kwargs.items())), torch.get_default_dtype())
    if key not in _results:
        meta_kwargs = {name: map_nested(_meta, item, Use) for name, item in kwargs.items()}
        if any(parameter.name == "device" for parameter in function._schema.arguments):
            meta_kwargs["device"] = _META
        try:
            result = function(*map_nested(_meta, args, Use), **meta_kwargs)
        except RuntimeError as error:
            if not re.search(r"dtype|scalar type|[Ii]nput type", str(error)):
                raise
            # Code that was only ever run in float32 mixes types once its weights are narrower.
            result = function(*map_nested(_narrowed, args, Use), **meta_kwargs)
        _results[key] = map_nested(spec_of, result, torch.Tensor)
    return _results[key]


def forget() -> None:
    _results.clear()


def _key(items: tuple[Any, ...]) -> tuple[Any, ...]:
    # The type is part of the key because 1 == 1.0 == True, yet they promote differently.
    return tuple(
        [
            (item.layout, item.value.dtype)
            if type(item) is Use
            else _key(item)
            if type(item) is tuple
            else (type(item), item)
            for item in items
        ]
    )


def _meta(use: Use) -> torch.Tensor:
    storage = torch.empty(use.value.layout.size, dtype=use.value.dtype, device=_META)
    return storage.as_strided(*use.layout)


def _narrowed(use: Use) -> torch.Tensor:
    return _meta(use).to(DTYPE) if use.value.dtype.is_floating_point else _meta(use)
