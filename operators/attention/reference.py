"""The definition of attention, in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def reference(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    sinks: Array | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    chunk: int | None = None,
    soft_cap: float | None = None,
) -> Array:
    """A query that sees no key gives zeros."""
    (batch, heads, queries, size), (_, kv_heads, keys, value_size) = q.shape, v.shape
    position, key = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    visible = key <= position if causal else np.ones((queries, keys), bool)
    if window is not None:
        visible &= position - key < window if causal else abs(position - key) <= window
    if chunk is not None:
        visible &= position // chunk == key // chunk

    result = np.empty((batch, heads, queries, value_size))
    for item, head in np.ndindex(batch, heads):
        shared = head // (heads // kv_heads)
        logits = q[item, head].astype(np.float64) @ k[item, shared].astype(np.float64).T
        logits *= size**-0.5 if scale is None else scale
        if soft_cap is not None:
            logits = soft_cap * np.tanh(logits / soft_cap)
        if bias is not None:
            logits += np.broadcast_to(bias, (batch, heads, queries, keys))[item, head]
        logits[~visible] = -np.inf
        sink = -np.inf if sinks is None else float(sinks[head])
        top = logits.max(axis=1, keepdims=True, initial=max(sink, np.finfo(float).min))
        weights = np.exp(logits - top)
        total = weights.sum(axis=1, keepdims=True) + np.exp(sink - top)
        result[item, head] = weights @ v[item, shared].astype(np.float64) / np.maximum(total, 1)
    return result
