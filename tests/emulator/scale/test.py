import numpy as np
import pytest
from aie import iron
from design import scale
from ml_dtypes import bfloat16


@pytest.mark.parametrize("size", [8192, 65536])
def test_scale(size):
    values = np.random.default_rng(0).normal(size=size).astype(bfloat16)
    result = iron.zeros(size, dtype=bfloat16)
    scale(iron.tensor(values, dtype=bfloat16), result, size=size, factor=3.0)
    expected = 3 * values.astype(np.float32)
    np.testing.assert_allclose(result.numpy().astype(np.float32), expected, rtol=2**-8)
