import numpy as np
import pytest

from iron_analyze.operators.common.testing import RELATIVE_L2_BFP16, assert_close, normal
from iron_analyze.operators.linear.op import Linear
from iron_analyze.operators.linear.reference import reference

SHAPES = [
    (1, 1, 1),
    (1, 576, 1536),
    (1, 770, 1001),
    (3, 15, 17),
    (16, 64, 128),
    (17, 66, 130),
    (63, 129, 255),
    (197, 384, 384),
    (1100, 40, 10),
    (600, 100, 1400),
]


@pytest.mark.parametrize(("rows", "in_features", "out_features"), SHAPES)
def test_with_a_bias(rows, in_features, out_features):
    x, w = normal(rows, in_features), normal(out_features, in_features, seed=1).T
    bias = normal(out_features, scale=in_features**0.5)
    assert_close(Linear()(x, w, bias), reference(x, w, bias))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((50, 70), (70, 90)),
        ((3, 37, 33), (3, 33, 50)),
        ((2, 3, 1, 64), (2, 3, 64, 21)),
        ((2, 1, 5, 20), (3, 20, 6)),
        ((2, 5, 20), (20, 6)),
        ((20,), (20, 6)),
        ((20,), (3, 20, 6)),
    ],
    ids=str,
)
def test_batches_broadcast_as_in_numpy(left, right):
    x, w = normal(*left), normal(*right, seed=1)
    assert_close(Linear()(x, w), reference(x, w))


def test_a_packed_weight_serves_any_rows_and_bias():
    operator, w = Linear(), normal(96, 200)
    packed = operator.pack(w)
    for rows, bias in [(40, normal(200)), (1, normal(200, seed=1)), (1, None)]:
        x = normal(rows, 96)
        assert_close(operator(x, packed, bias), reference(x, w, bias))


def test_an_infinity_stays_in_its_row_and_matrix():
    x, w = normal(3, 6, 20), normal(3, 20, 10)
    x[0, 3, 0] = w[2, 0, 4] = np.inf
    assert_close(Linear()(x, w), reference(x, w))


def test_bfp16():
    x, w = normal(40, 1024), normal(1024, 96)
    assert_close(Linear(bfp16=True)(x, w), reference(x, w), RELATIVE_L2_BFP16)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ((normal(2, 3), normal(4, 5)), r"not \(2, 3\) and \(4, 5\)"),
        ((normal(0, 3), normal(3, 5)), "rows at least 1, found 0"),
        ((normal(2, 3), normal(3, 5), normal(4)), r"bias must have the shape \(5,\)"),
        ((np.ones((2, 3)), normal(3, 5)), "x must be bfloat16, not float64"),
    ],
)
def test_refusals(operands, message):
    with pytest.raises(ValueError, match=message):
        Linear()(*operands)
