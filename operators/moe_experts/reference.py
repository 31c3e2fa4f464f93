"""The definition of `moe_experts`, in float32."""

import math
from collections.abc import Callable

import numpy as np

from iron_analyze.operators.common.host import Array


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _silu(x: Array) -> Array:
    return np.asarray(x * _sigmoid(x))


def _gelu(x: Array) -> Array:
    return np.asarray(x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2)


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


def _gpt_oss(x: Array, y: Array) -> Array:
    gate = np.minimum(x, 7)
    return np.asarray((y.clip(-7, 7) + 1) * gate * _sigmoid(1.702 * gate))


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "silu(x) * y": lambda x, y: _silu(x) * y,
    "y * silu(x)": lambda x, y: _silu(x) * y,
    "gelu_tanh(x) * y": lambda x, y: _gelu_tanh(x) * y,
    "gelu(x) * y": lambda x, y: _gelu(x) * y,
    "relu(x) * y": lambda x, y: np.maximum(x, 0) * y,
    "(clamp(y, -7, 7) + 1) * (clamp(x, -inf, 7) * sigmoid(clamp(x, -inf, 7) * 1.702))": _gpt_oss,
    "silu(clamp(x, -inf, 10)) * clamp(y, -10, 10)": lambda x, y: (
        _silu(np.minimum(x, 10)) * y.clip(-10, 10)
    ),
    "tanh(x * 0.25) * 4 * sigmoid(x) * (tanh(y * 0.04) * 25)": lambda x, y: (
        4 * np.tanh(x / 4) * _sigmoid(x) * 25 * np.tanh(y / 25)
    ),
    "relu(x) * relu(x)": lambda x: np.maximum(x, 0) ** 2,
    "gelu(x)": _gelu,
}


def reference(
    x: Array,
    indices: Array,
    weights: Array,
    up: Array,
    down: Array,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    *,
    activation: str = "silu(x) * y",
    scales_input: bool = False,
) -> Array:
    def linear(rows: Array, matrices: Array, biases: Array | None, expert: int) -> Array:
        product: Array = rows @ matrices[expert].astype(np.float32).T
        return product if biases is None else product + biases[expert].astype(np.float32)

    result = np.zeros(x.shape, np.float32)
    for expert in np.unique(indices):
        tokens, choices = np.nonzero(indices == expert)
        weight = weights[tokens, choices, None].astype(np.float32)
        rows = x[tokens].astype(np.float32) * (weight if scales_input else 1)
        halves = np.split(linear(rows, up, up_bias, expert), up.shape[1] // down.shape[2], axis=1)
        outputs = linear(ACTIVATIONS[activation](*halves), down, down_bias, expert)
        np.add.at(result, tokens, outputs * (1 if scales_input else weight))
    return result
