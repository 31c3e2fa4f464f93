import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.top_k.op import TopK
from iron_analyze.operators.top_k.reference import reference

BOTH_TYPES = pytest.mark.parametrize("dtype", [np.float32, bfloat16])
# Around a vector, a piece, a block and a pass; then rows that fill the array unevenly.
SIZES = [(1, 1, 1), (2, 31, 31), (3, 33, 5), (2, 513, 512), (1, 2049, 2048), (2, 2049, 2049)]
SIZES += [(1, 8400, 300), (1, 5000, 5000), (1, 131_073, 2048), (67, 100, 1)]


def scores(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def assert_selects(x, k, smallest=False):
    values, indices = TopK(k=k, smallest=smallest)(x)
    wanted_values, wanted_indices = reference(x, k, smallest)
    assert values.dtype == x.dtype
    np.testing.assert_array_equal(indices, wanted_indices, strict=True)
    np.testing.assert_array_equal(values.astype(np.float32), wanted_values, strict=True)


@BOTH_TYPES
@pytest.mark.parametrize(("rows", "width", "k"), SIZES)
def test_sizes(rows, width, k, dtype):
    assert_selects(scores(rows, width, dtype=dtype), k)


@pytest.mark.parametrize("width", [512, 2048])
def test_an_indexer_under_a_causal_mask(width):
    seen = np.linspace(0, width, 36).reshape(1, -1, 1)
    assert_selects(np.where(np.arange(width) < seen, scores(1, 36, width), -np.inf), width)


@BOTH_TYPES
@pytest.mark.parametrize("smallest", [False, True])
def test_ties_and_special_values_across_passes(dtype, smallest):
    special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-39, -1e-39, 3e38, -3e38, 1]
    x = np.random.default_rng(0).choice(np.array(special, np.float32), (2, 4500))
    assert_selects(x.astype(dtype), 4400, smallest)


@pytest.mark.parametrize("smallest", [False, True])
def test_the_padding_of_a_shared_row_is_never_chosen(smallest):
    x = np.full((2, 20_011), np.nan if smallest else -np.inf, np.float32)
    x[0, ::997] = scores(21)
    assert_selects(x, 100, smallest)


def test_float32_is_not_rounded():
    x = 1 + np.random.default_rng(0).permutation(700).astype(np.float32) * np.float32(2**-23)
    assert_selects(x, 40)


def test_rows_that_are_not_contiguous():
    assert_selects(scores(40, 3, 2).T, 7)


@pytest.mark.parametrize(
    ("x", "k", "message"),
    [
        (normal(2, 5), 6, "at most the row's 5 values, not 6"),
        (normal(2, 5), 0, "k at least 1, found 0"),
        (normal(2, 5), 1.5, "whole number"),
        (normal(0, 5), 1, "rows at least 1, found 0"),
        (np.zeros(2**21 + 1, bfloat16), 1, "row length at most 2097152"),
        (np.ones(3), 1, "float32 or bfloat16, not float64"),
    ],
)
def test_refusals(x, k, message):
    with pytest.raises(ValueError, match=message):
        TopK(k=k)(x)
