"""The definition of both pools: torch's own, in float64."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

_TORCH_NAMES = {"kernel": "kernel_size", "divisor": "divisor_override"}


def pool(kind: str, x: ArrayLike, **settings: Any) -> NDArray[np.float64]:
    """`kind` is max or avg, and the settings are those of its operator."""
    tensor = torch.from_numpy(np.asarray(x, np.float64))
    name = f"{'adaptive_' * ('output_size' in settings)}{kind}_pool{tensor.dim() - 2}d"
    named = {_TORCH_NAMES.get(key, key): value for key, value in settings.items()}
    return np.asarray(getattr(torch.nn.functional, name)(tensor, **named))
