"""The operator against its reference. Most cases share a head size, and so a few kernel builds."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.attention.op import Attention
from iron_analyze.operators.attention.reference import reference
from iron_analyze.operators.common.host import record_copies
from iron_analyze.operators.common.testing import assert_close, normal

CAUSAL = {"causal": True}


def operands(heads, kv_heads, queries, keys, size=16, value_size=None, batch=1):
    return (
        normal(batch, heads, queries, size),
        normal(batch, kv_heads, keys, size, seed=1),
        normal(batch, kv_heads, keys, value_size or size, seed=2),
    )


def compare(*arrays, **settings):
    result = Attention(**settings)(*arrays)
    assert result.dtype == bfloat16
    assert_close(result, reference(*arrays, **settings))
    return result


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "keys"),
    [
        (1, 1, 1, 1),
        (2, 2, 7, 7),
        (4, 2, 8, 63),
        (3, 1, 9, 64),
        (2, 1, 65, 65),
        (5, 5, 33, 20),
        (2, 1, 600, 600),
        (7, 1, 1, 3000),
        (71, 1, 1, 1025),
        (20, 10, 1, 500),
    ],
)
def test_sizes(heads, kv_heads, queries, keys, causal):
    compare(*operands(heads, kv_heads, queries, keys), causal=causal)


@pytest.mark.parametrize(
    "settings",
    [
        CAUSAL | {"window": 1},
        CAUSAL | {"window": 100},
        CAUSAL | {"chunk": 96},
        CAUSAL | {"chunk": 96, "window": 40},
        {"window": 30},
        {"chunk": 50},
        CAUSAL | {"soft_cap": 2.0, "scale": 0.7},
    ],
    ids=str,
)
@pytest.mark.parametrize(("queries", "keys"), [(530, 530), (1, 700), (40, 300)])
def test_masks_and_cap(queries, keys, settings):
    compare(*operands(4, 2, queries, keys), **settings)


@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (1, 2001)])
@pytest.mark.parametrize("axes", [(2, 4), (1, 4), (2, 1), (1, 1)])
def test_bias_and_sinks(axes, queries, keys):
    bias, sinks = normal(*axes, queries, keys, scale=2), normal(4, scale=4)
    compare(*operands(4, 2, queries, keys, batch=2), bias, sinks, causal=True, soft_cap=8.0)


@pytest.mark.parametrize(("queries", "keys"), [(3, 50), (1, 4000)])
def test_each_sink_counts_once(queries, keys):
    sinks = np.array([-np.inf, 0, 9, 30], np.float32)
    compare(*operands(4, 1, queries, keys), None, sinks, causal=True)


def test_alibi_raises_the_top_in_every_block():
    slopes = 2.0 ** -np.arange(1, 5)[None, :, None, None]
    compare(*operands(4, 4, 300, 300), (slopes * np.arange(300)).astype(bfloat16), causal=True)


@pytest.mark.parametrize(("size", "value_size"), [(192, 128), (512, 512), (5, 11)])
def test_head_sizes(size, value_size):
    compare(*operands(2, 1, 40, 100, size, value_size), causal=True)


@pytest.mark.parametrize("scale", [3.0, 300.0])
@pytest.mark.parametrize("soft_cap", [None, 50.0])
@pytest.mark.parametrize(("queries", "keys"), [(200, 200), (1, 3000)])
def test_large_logits(queries, keys, soft_cap, scale):
    compare(*operands(4, 1, queries, keys), causal=True, scale=scale, soft_cap=soft_cap)


def test_logits_that_are_all_far_below_zero():
    q, k, v = operands(2, 2, 30, 200)
    q[..., 0], k[..., 0] = 64, -64
    compare(q, k, v)


@pytest.mark.parametrize("hidden", [-np.inf, -3.3e38, -1e4])
@pytest.mark.parametrize(("queries", "keys"), [(50, 300), (1, 3000)])
def test_a_row_with_one_visible_key_is_its_value(queries, keys, hidden):
    q, k, v = operands(1, 1, queries, keys)
    chosen = np.random.default_rng(0).integers(keys, size=queries)
    bias = np.where(np.arange(keys) == chosen[:, None], 0, hidden).astype(bfloat16)
    np.testing.assert_array_equal(Attention()(q, k, v, bias[None, None]), v[:, :, chosen])


def test_a_row_with_no_visible_key_is_zero():
    bias = np.zeros((1, 1, 9, 70), bfloat16)
    bias[:, :, 4] = -np.inf
    assert not compare(*operands(2, 2, 9, 70), bias)[:, :, 4].any()


def test_a_row_of_the_lowest_finite_bias_is_the_mean_as_in_transformers():
    q, k, v = operands(2, 2, 9, 70)
    result = compare(q, k, v, np.full((1, 1, 1, 70), -3.3e38, bfloat16))
    assert_close(result[:, :, 0], v.astype(float).mean(axis=2))


def test_sinks_of_many_heads():
    compare(*operands(1024, 32, 1, 20), None, normal(1024, scale=3))


def test_nan_stays_in_its_own_head():
    q, k, v = operands(3, 3, 21, 21)
    clean = Attention()(q, k, v)
    q[:, 1] = k[:, 1] = v[:, 1] = np.nan
    result = Attention()(q, k, v)
    assert np.isnan(result[:, 1]).all()
    np.testing.assert_array_equal(result[:, ::2], clean[:, ::2])


@pytest.mark.parametrize("window", [None, 100])
def test_a_preallocated_cache_is_read_in_place(window):
    q, k, v = operands(8, 2, 1, 1000)
    for length in (1000, 961, 65, 64, 1):
        k[:, :, length:] = v[:, :, length:] = np.nan
        with record_copies() as copies:
            result = Attention(causal=True, window=window)(q, k, v, length=length)
        assert sum(copies) <= 2 * result.nbytes
        kept = (k[:, :, :length], v[:, :, :length])
        assert_close(result, reference(q, *kept, causal=True, window=window))


def test_refusals_name_the_rule():
    q, k, v = operands(4, 2, 3, 5)
    for message, call in {
        "head size at most 512": lambda: Attention()(*operands(1, 1, 1, 1, 528)),
        "keys at least 1": lambda: Attention()(q, k[:, :, :0], v[:, :, :0]),
        "scale at least": lambda: Attention(scale=-1)(q, k, v),
        "window above 0": lambda: Attention(window=0),
        "q as bfloat16": lambda: Attention()(q.astype(np.float32), k, v),
        "do not fit": lambda: Attention()(q, k, v[:, :, 1:]),
        "cannot share 2 KV heads": lambda: Attention()(q[:, 1:], k, v),
        "does not broadcast": lambda: Attention()(q, k, v, normal(1, 2, 3, 5)),
        "a sink for each": lambda: Attention()(q, k, v, sinks=normal(2)),
        "length from 1": lambda: Attention()(q, k, v, length=6),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
