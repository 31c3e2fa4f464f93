import numpy as np
import pytest

from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.rms_norm.op import RmsNorm
from iron_analyze.operators.rms_norm.reference import reference


# Phi-4 and Qwen3-32B, and a row so long that it is sent twice.
@pytest.mark.parametrize("shape", [(5120,), (2, 35, 5120), (37, 40_001)], ids=str)
def test_widths(shape):
    # Small enough for eps to matter.
    x, weight = normal(*shape, scale=1e-3), normal(shape[-1], seed=1)
    assert_close(RmsNorm(eps=1e-6)(x, weight), reference(x, weight, eps=1e-6))


@pytest.mark.parametrize(
    ("x", "weight", "message"),
    [
        (normal(4096), normal(4096), "at least 4097, found 4096"),
        (normal(5120), normal(1), "weight must have the shape \\(5120,\\)"),
        (normal(0, 5120), normal(5120), "empty"),
        (np.ones(5120), normal(5120), "x must be bfloat16"),
    ],
)
def test_refusals(x, weight, message):
    with pytest.raises(ValueError, match=message):
        RmsNorm()(x, weight)
