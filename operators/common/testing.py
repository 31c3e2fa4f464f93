"""Operands and comparisons for the operators' tests and benchmarks."""

from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import ArrayLike, NDArray

RELATIVE_L2 = 0.005
RELATIVE_L2_BFP16 = 0.01

# An element may miss by this many times the allowed share of a typical element.
_OUTLIER = 6


def normal(*shape: int, seed: int = 0, scale: float = 1.0) -> NDArray[Any]:
    """Seeded bfloat16 values, which also differ from shape to shape."""
    generator = np.random.default_rng([seed, *shape])
    return (generator.standard_normal(shape, np.float32) * scale).astype(bfloat16)


def assert_close(actual: ArrayLike, expected: ArrayLike, relative_l2: float = RELATIVE_L2) -> None:
    """Bounds each element, which a norm could hide, and the norm, which shows a bias."""
    __tracebackhide__ = True
    found, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert found.shape == wanted.shape, f"the shape is {found.shape}, not {wanted.shape}"
    finite = np.isfinite(wanted)
    typical = np.linalg.norm(wanted[finite]) / np.sqrt(max(finite.sum(), 1))
    np.testing.assert_allclose(found, wanted, rtol=2**-7, atol=_OUTLIER * relative_l2 * typical)
    error = relative_error(found[finite], wanted[finite])
    assert error <= relative_l2, f"the relative L2 error is {error:.3%}, over {relative_l2:.3%}"


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    found, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    distance = np.linalg.norm(found - wanted)
    return float(distance and distance / np.linalg.norm(wanted))


def cosine(actual: ArrayLike, expected: ArrayLike) -> float:
    found, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float(np.vdot(found, wanted) / (np.linalg.norm(found) * np.linalg.norm(wanted)))
