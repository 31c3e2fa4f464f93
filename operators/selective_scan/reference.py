"""The definition of Mamba-1's selective scan, token by token in float32."""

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
    z: ArrayLike | None = None,
) -> tuple[Floats, Floats]:
    x, dt, a, b, c, d, dt_bias = (np.asarray(v, np.float32) for v in (x, dt, a, b, c, d, dt_bias))
    steps = np.logaddexp(0, dt + dt_bias[:, None])
    s = np.zeros((len(x), *a.shape), np.float32)
    if state is not None:
        s[...] = state
    y = d[:, None] * x
    for t in range(x.shape[2]):
        step = steps[:, :, t, None]
        s = np.exp(step * a) * s + step * x[:, :, t, None] * b[:, None, :, t]
        y[:, :, t] += (s @ c[:, :, t, None])[..., 0]
    if z is not None:
        z = np.asarray(z, np.float32)
        y *= z * np.exp(-np.logaddexp(0, -z))
    return y, s
