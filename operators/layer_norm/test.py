import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.layer_norm.op import LayerNorm
from iron_analyze.operators.layer_norm.reference import reference


# Among them ViT, Falcon-7B, and the first row that L1 does not hold with its weights.
@pytest.mark.parametrize(
    "shape", [(5, 1), (33, 31), (197, 768), (4544,), (2, 35, 4544), (37, 7425)], ids=str
)
def test_widths(shape):
    x = (normal(*shape) + np.float32(100)).astype(bfloat16)
    affine = normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    assert_close(LayerNorm()(x, *affine), reference(x, *affine))


def test_without_a_bias():
    x, weight = normal(3, 4544, scale=1e-3), normal(4544)
    assert_close(LayerNorm()(x, weight), reference(x, weight))


def test_a_bias_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="bias must have the shape"):
        LayerNorm()(normal(4544), normal(4544), normal(2, 4544))
