"""Lets code that was only ever run in float32 be traced with narrower weights.

These functions refuse a type before any call is dispatched, so `shapes` never gets to see them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional

from iron_analyze.scan.trace.shapes import DTYPE


@contextmanager
def lenient_types() -> Iterator[None]:
    """Must be entered before the model is built, as a model may keep a function that it uses."""
    with ExitStack() as stack:
        for owner, names, wrapper in (
            (torch.fft, ("fft", "fftn", "rfft"), _transform),
            (functional, ("conv1d", "conv2d"), _convolve),
        ):
            for name in names:
                stack.enter_context(
                    patch.object(owner, name, partial(wrapper, getattr(owner, name)))
                )
        yield


def _transform(function: Callable[..., Any], input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return function(input.float() if input.dtype == DTYPE else input, *args, **kwargs)


def _convolve(
    function: Callable[..., Any],
    input: torch.Tensor,
    weight: torch.Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return function(input.to(weight.dtype), weight, *args, **kwargs)
