import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.moe_router.op import MoeRouter
from iron_analyze.operators.moe_router.reference import reference

DEEPSEEK = {"top_k": 8, "scoring": "sigmoid", "renormalize": True, "scale": 2.5}
DEEPSEEK |= {"groups": 8, "top_groups": 4, "group_best": 2}


def operands(tokens, hidden, experts, bias=False, selection=False):
    w = normal(experts, hidden, seed=1, scale=hidden**-0.5).T
    selection_bias = normal(experts, seed=3).astype(np.float32) / 30 if selection else None
    return normal(tokens, hidden), w, normal(experts, seed=2) if bias else None, selection_bias


def assert_routes(inputs, **settings):
    weights, indices = MoeRouter(**settings)(*inputs)
    expected_weights, expected_indices = reference(*inputs, **settings)
    assert (weights.dtype, indices.dtype) == (np.float32, np.int32)
    assert indices.tolist() == expected_indices.tolist()
    np.testing.assert_allclose(weights, expected_weights, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ((1, 1, 1), {"top_k": 1}),
        ((5, 4096, 8), {"top_k": 2, "renormalize": True}),
        ((70, 2048, 60), {"top_k": 4}),
        ((1, 200, 768, True, True), {"top_k": 64, "groups": 32, "top_groups": 9}),
        ((4, 96, 384, True, True), {"top_k": 8, "scoring": "sigmoid"}),
        ((3, 2880, 32, True), {"top_k": 4, "scores_first": False}),
        ((33, 130, 16), {"top_k": 1, "scoring": "sigmoid", "scores_first": False}),
        ((1, 7168, 256, False, True), DEEPSEEK),
        ((9, 64, 160), {"top_k": 6, "groups": 8, "top_groups": 3, "scale": 16.0}),
        ((600, 32, 512), {"top_k": 10, "renormalize": True}),
        ((2, 128, 1023, True, True), {"top_k": 64, "groups": 31, "top_groups": 2}),
        ((2100, 16, 5), {"top_k": 5, "scoring": None}),
    ],
    ids=str,
)
def test_shapes_and_rules(sizes, settings):
    assert_routes(operands(*sizes), **settings)


@pytest.mark.parametrize("seed", range(16))
def test_any_settings(seed):
    pick = np.random.default_rng(seed).choice
    groups, size = int(pick([1, 2, 5])), int(pick([2, 7, 8, 19]))
    kept = int(pick(groups)) + 1
    inputs = operands(int(pick(12)) + 1, int(pick(300)) + 1, groups * size, *pick(2, 2))
    assert_routes(
        inputs,
        top_k=int(pick(kept * size)) + 1,
        scoring=str(pick(["softmax", "sigmoid"])),
        scores_first=bool(pick(2)),
        renormalize=bool(pick(2)),
        groups=groups,
        top_groups=kept,
        group_best=int(pick([1, 2])),
    )


@pytest.mark.parametrize("settings", [{"top_k": 9}, DEEPSEEK], ids=["experts", "groups"])
def test_the_first_of_equals_wins(settings):
    logits = np.random.default_rng(0).integers(-1, 2, (12, 80)).astype(bfloat16)
    logits[0] = 0
    assert_routes((logits, np.eye(80, dtype=bfloat16)), **settings)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_scores_have_the_precision_of_float32(scoring):
    inputs = normal(16, 64, scale=8), np.eye(64, dtype=bfloat16)
    weights, _ = MoeRouter(top_k=64, scoring=scoring)(*inputs)
    expected, _ = reference(*inputs, top_k=64, scoring=scoring)
    np.testing.assert_allclose(weights, expected, rtol=3e-6, atol=1e-30)


def test_a_selection_bias_decides_by_a_millionth():
    logits = normal(1, 40)
    scores = 1 / (1 + np.exp(-logits[0].astype(np.float64)))
    selection_bias = (1e-6 * np.arange(40) - scores).astype(np.float32)
    router = MoeRouter(top_k=40, scoring="sigmoid")
    _, indices = router(logits, np.eye(40, dtype=bfloat16), selection_bias=selection_bias)
    assert indices[0].tolist() == list(range(39, -1, -1))


def test_large_logits():
    x, w, *_ = operands(8, 64, 24)
    assert_routes((x * bfloat16(1e4), w), top_k=1)


def test_a_token_that_is_not_finite_still_gets_distinct_experts():
    x, w, _, selection_bias = operands(6, 40, 72, selection=True)
    x[1, 0], x[2, 0] = np.nan, np.inf
    weights, indices = MoeRouter(**DEEPSEEK)(x, w, None, selection_bias)
    assert all(len(set(row) & set(range(72))) == 8 for row in indices.tolist())
    assert np.isnan(weights[1]).all()
    others = [0, 3, 4, 5]
    assert (indices[others] == reference(x[others], w, None, selection_bias, **DEEPSEEK)[1]).all()


def test_a_packed_weight_follows_its_biases():
    router, (x, w, bias, selection_bias) = MoeRouter(top_k=3), operands(4, 32, 20, True, True)
    packed = router.pack(w)
    for biases in [(bias, None), (None, selection_bias), ()]:
        assert (router(x, packed, *biases)[1] == reference(x, w, *biases, top_k=3)[1]).all()


@pytest.mark.parametrize(
    ("experts", "settings", "message"),
    [
        (4, {"top_k": 5}, "at most the 4 experts"),
        (1025, {"top_k": 1}, "experts at most 1024"),
        (4, {"top_k": 1, "scoring": "relu"}, "softmax or sigmoid or none"),
        (9, {"top_k": 1, "groups": 2, "top_groups": 1}, "2 equal groups"),
        (8, {"top_k": 1, "groups": 2}, "top_groups must be from 1"),
    ],
)
def test_refusals(experts, settings, message):
    with pytest.raises(ValueError, match=message):
        MoeRouter(**settings)(*operands(1, 8, experts))
