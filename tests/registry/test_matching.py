import random

import pytest

from iron_analyze.registry import Operation
from iron_analyze.registry.formula import parse
from iron_analyze.registry.kernel import Limit
from iron_analyze.registry.replay import evaluate, same_function
from iron_analyze.registry.trial import kernel_names
from tests.registry.entries import arithmetic, document, matched


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("x / (1 + exp(-x))", "iron.SiLU"),
        ("w * x / sqrt(mean(x ** 2) + 1e-5)", "iron.RMSNorm"),
        ("(x + abs(x)) / 2", "iron.ReLU"),
        ("y + x * 0.25", "iron.AXPY"),
        ("minimum(maximum(x, -7), 7)", "iron.Clamp"),
    ],
)
def test_a_formula_matches_by_its_values(formula, kernel):
    found = matched(arithmetic(formula))
    assert (found.status, kernel_names(found.kernels)) == ("native", [kernel])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("gelu(x)", "gelu_tanh(x)"),
        ("rms_norm(x, 1e-5)", "rms_norm(x, 1e-6)"),
        ("rms_norm(x, 1e-5)", "layer_norm(x, 1e-5)"),
        ("silu(x)", "x * sigmoid(1.702 * x)"),
        ("relu(x)", "clamp(x, 0, 65504)"),
        ("relu(x)", "minimum(relu(x), 1e30)"),
        ("x", "where(x > 100, where(x < 101, 0, x), x)"),
        ("x", "where(x == 3, 0, x)"),
    ],
)
def test_functions_that_nearly_agree_are_different(first, second):
    assert not same_function(parse(first), parse(second))


def test_a_composed_gap_gives_the_rule_that_failed():
    found = matched(arithmetic("rms_norm(x, 1e-6) * w", width=5120))
    assert found.status == "composed"
    assert "row length at most 4096, found 5120" in found.reason
    assert matched(arithmetic("rms_norm(x, 1e-6) * w", width=8200)).status == "missing"


def test_a_norm_is_not_padded_as_that_would_change_its_mean():
    assert matched(arithmetic("layer_norm(x, 1e-5)", width=48)).status == "missing"
    assert matched(arithmetic("layer_norm(x, 1e-5)", width=48), device="npu1").status == "native"


def test_an_operand_must_have_the_shape_that_the_kernel_takes():
    found = matched(arithmetic("x * y", y="column"))
    assert found.status == "missing"
    assert "one value per row" in found.reason


def test_a_users_kernel_composes_with_upstreams():
    operation = arithmetic("w * softplus(x)")
    assert matched(operation).status == "missing"
    found = matched(operation, document())
    assert (found.status, kernel_names(found.kernels)[0]) == ("composed", "user.Mine")


def test_a_feature_must_be_declared():
    pool = Operation("max_pool", {"kernel": [3, 3], "ceil_mode": True})
    entry = {"kind": "max_pool", "formula": "max over a window"}
    assert "does not support ceil mode" in matched(pool, document(**entry)).reason
    assert matched(pool, document(**entry, features=["ceil_mode"])).status == "native"


def test_padding_gives_the_least_size_that_fits():
    choose = random.Random(0).choice
    for _ in range(300):
        limit = Limit(multiple_of=choose([None, 2, 24]), min=choose([None, 5, 50]), pad=True)
        value = choose(range(1, 100))
        least = next(size for size in range(value, 200) if not limit.broken_by(size, {}))
        assert limit.padded(value, {}) == least


def random_formula(choose, depth):
    if not depth:
        return choose(["x", "y", "2", "-0.5"])
    left, right = (random_formula(choose, choose(range(depth))) for _ in range(2))
    shapes = [f"({left}) {sign} ({right})" for sign in "+-*/"]
    return choose([*shapes, f"tanh({left})", f"({left}) ** 2", f"where(x < {left}, y, {right})"])


def test_printing_a_formula_keeps_its_value():
    choose, operands = random.Random(1).choice, {"x": [0.3, -1.7], "y": [2.9, 0.11]}
    for _ in range(300):
        formula = parse(random_formula(choose, 4))
        again = evaluate(parse(str(formula)), operands, 2)
        assert again == pytest.approx(evaluate(formula, operands, 2), nan_ok=True)
