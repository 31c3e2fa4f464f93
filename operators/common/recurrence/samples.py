"""Seeded operands for tests and benchmarks, with decays that range as those of real layers do."""

from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from iron_analyze.operators.common.testing import normal

Operands = dict[str, NDArray[Any]]


def delta_rule(
    batch: int,
    tokens: int,
    heads: int,
    key_heads: int,
    key_dim: int,
    value_dim: int,
    channel_decay: bool = False,
) -> Operands:
    rates = _spread(1e-4, 4, heads, *[key_dim] * channel_decay)
    return {
        "q": normal(batch, tokens, key_heads, key_dim, scale=0.5 * key_dim**-0.5),
        "k": normal(batch, tokens, key_heads, key_dim, seed=1, scale=0.5 * key_dim**-0.5),
        "v": normal(batch, tokens, heads, value_dim, seed=2),
        "g": -rates * _spread(0.3, 3, batch, tokens, *rates.shape),
        "beta": _spread(0.05, 1, batch, tokens, heads).astype(bfloat16),
        "state": _state(batch, heads, key_dim, value_dim),
    }


def selective_scan(
    batch: int, tokens: int, channels: int, state_size: int, gate: bool = True
) -> Operands:
    return {
        "x": normal(batch, channels, tokens),
        "dt": normal(batch, channels, tokens, seed=1),
        "a": -_spread(0.1, 16, channels, state_size),
        "b": normal(batch, state_size, tokens, seed=2),
        "c": normal(batch, state_size, tokens, seed=3),
        "d": _state(channels),
        "dt_bias": np.log(_spread(1e-3, 0.3, channels)),
        "state": _state(batch, channels, state_size),
    } | ({"z": normal(batch, channels, tokens, seed=4)} if gate else {})


def ssd_scan(
    batch: int, tokens: int, heads: int, groups: int, head_dim: int, state_size: int
) -> Operands:
    return {
        "x": normal(batch, tokens, heads, head_dim),
        "dt": normal(batch, tokens, heads, seed=1),
        "a": -_spread(0.1, 64, heads),
        "b": normal(batch, tokens, groups, state_size, seed=2),
        "c": normal(batch, tokens, groups, state_size, seed=3),
        "d": _state(heads),
        "dt_bias": np.log(_spread(1e-2, 0.1, heads, 1))[:, 0],
        "state": _state(batch, heads, head_dim, state_size),
    }


def _spread(low: float, high: float, *shape: int) -> NDArray[Any]:
    """Evenly in their logarithms."""
    logarithms = np.random.default_rng([1, *shape]).uniform(np.log(low), np.log(high), shape)
    return np.exp(logarithms).astype(np.float32)


def _state(*shape: int) -> NDArray[Any]:
    return np.random.default_rng([2, *shape]).standard_normal(shape, np.float32) / 8
