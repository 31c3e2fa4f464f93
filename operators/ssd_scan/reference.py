"""The definition of Mamba-2's scan, token by token in float32."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]


def reference(
    x: ArrayLike,
    dt: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike,
    d: ArrayLike,
    dt_bias: ArrayLike,
    state: ArrayLike | None = None,
    *,
    step_limit: tuple[float, float] = (0, math.inf),
) -> tuple[Floats, Floats]:
    x, dt, a, b, c, d, dt_bias = (np.asarray(v, np.float32) for v in (x, dt, a, b, c, d, dt_bias))
    batch, tokens, heads, head_dim = x.shape
    groups, state_size = b.shape[2:]
    steps = np.clip(np.logaddexp(0, dt + dt_bias), *step_limit)
    s = np.zeros((batch, heads, head_dim, state_size), np.float32)
    if state is not None:
        s[...] = state
    y = d[:, None] * x
    for t in range(tokens):
        write, read = (each[:, t].repeat(heads // groups, 1) for each in (b, c))
        s *= np.exp(steps[:, t] * a)[..., None, None]
        s += (steps[:, t, :, None] * x[:, t])[..., None] * write[:, :, None]
        y[:, t] += (s @ read[..., None])[..., 0]
    return y, s
