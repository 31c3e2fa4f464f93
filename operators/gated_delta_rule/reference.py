"""The definition of the gated delta rule, token by token in float32."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]


def reference(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    g: ArrayLike,
    beta: ArrayLike,
    state: ArrayLike | None = None,
    *,
    l2_norm: bool = True,
) -> tuple[Floats, Floats]:
    q, k, v, g, beta = (np.asarray(each, np.float32) for each in (q, k, v, g, beta))
    batch, tokens, heads, value_dim = v.shape
    key_heads, key_dim = k.shape[2:]
    if l2_norm:
        q, k = (x / np.sqrt(np.sum(x * x, -1, keepdims=True) + 1e-6) for x in (q, k))
    queries, keys = (np.repeat(x, heads // key_heads, 2)[..., None, :] for x in (q, k))
    decay = np.exp(g).reshape(batch, tokens, heads, -1, 1)
    s = np.zeros((batch, heads, key_dim, value_dim), np.float32)
    if state is not None:
        s[...] = state
    y = np.empty_like(v)
    for t in range(tokens):
        s *= decay[:, t]
        change = beta[:, t, :, None, None] * (v[:, t, :, None] - keys[:, t] @ s)
        s += keys[:, t].swapaxes(-1, -2) * change
        y[:, t] = (queries[:, t] @ s)[:, :, 0] * key_dim**-0.5
    return y, s
