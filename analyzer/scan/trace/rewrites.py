"""ATen calls that are recorded as the plainer calls that they equal."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from iron_analyze.scan.trace.graph import Origin, Use
from iron_analyze.scan.trace.tensor import TracedTensor
from iron_analyze.scan.trace.values import as_array, evaluate

_ZEROS = ("zeros", "new_zeros", "zeros_like")


def _glu(x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    values, gates = torch.split(x, x.shape[dim] // 2, dim)
    return values * gates.sigmoid()


def _scatter_add(base: Any, dim: int, index: Any, source: torch.Tensor) -> torch.Tensor | None:
    """Where no place is named twice nothing accumulates, so the data only moves."""
    if type(base) is not TracedTensor or index.shape != source.shape or _may_repeat(index, dim):
        return None
    if base.use.node is None or base.use.node.name not in _ZEROS:
        source = source + base.gather(dim, index)
    return base.scatter_(dim, index, source)


def _may_repeat(index: Any, dim: int) -> bool:
    if type(index) is not TracedTensor or index.use.origin != Origin.KNOWN:
        return True
    value, layout = index.use
    axis = dim % index.dim()
    steps = enumerate(zip(layout.shape, layout.strides, strict=True))
    unexpanded = tuple(length if stride or at == axis else 1 for at, (length, stride) in steps)
    places = np.sort(as_array(evaluate(Use(value, layout._replace(shape=unexpanded)))), axis)
    return not np.diff(places, axis=axis).all()


#: A rewrite gives None where it does not apply.
REWRITES: Mapping[Any, Callable[..., torch.Tensor | None]] = {
    torch.ops.aten.glu.default: _glu,
    torch.ops.aten.scatter_add_.default: _scatter_add,
}
