"""Compiled functions against float64, beyond what their generated tests ask."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from benchmarks.rowwise_operators import build, loaded, operation
from benchmarks.rowwise_random import with_numpy
from benchmarks.rowwise_speed import XIELU
from iron_analyze.registry.formula import parse

PATTERNS = np.arange(1 << 16, dtype=np.uint16)
EXPONENTS = PATTERNS & 0x7F80
NORMAL = PATTERNS[(EXPONENTS != 0x7F80) & ((EXPONENTS != 0) | (PATTERNS & 0x7FFF == 0))].view(
    bfloat16
)

#: Spelled so that float64 keeps its relative accuracy in the tails.
EXACT = {"softplus(x)": lambda x: np.logaddexp(x, 0)}
FUNCTIONS = [
    *(f"{name}(x)" for name in ("exp", "log", "tanh", "erf", "sigmoid", "softplus", "sqrt")),
    *("rsqrt(x)", "1 / x", "floor(x * 3)", "round(x * 3)", "x / (abs(x) + 1)"),
]


@pytest.fixture(scope="module")
def selector(tmp_path_factory):
    """One kernel that has every function, chosen by w, and subtracts y before it rounds."""
    formula = "0"
    for index, function in enumerate(FUNCTIONS):
        formula = f"where(w == {index}, {function}, {formula})"
    found = operation(f"{formula} - y", w="scalar")
    with loaded(build(tmp_path_factory.mktemp("functions"), found), "npu1") as operator:
        yield lambda index, y: operator(index, NORMAL, y).astype(np.float64)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions_keep_twelve_bits_on_every_normal_number(selector, function):
    x = NORMAL.astype(np.float64)
    with np.errstate(all="ignore"):
        exact = EXACT[function](x) if function in EXACT else with_numpy(parse(function), {"x": x})
        rounded = exact.astype(bfloat16)
    finite = np.isfinite(rounded.astype(np.float64))
    leading = np.where(finite, rounded, bfloat16(0))
    rest = selector(FUNCTIONS.index(function), leading)
    total = rest + leading.astype(np.float64)
    np.testing.assert_allclose(total[finite], exact[finite], rtol=2**-12, atol=2**-112)
    if "floor" not in function and "round" not in function:
        np.testing.assert_array_equal(rest[~finite], rounded[~finite].astype(np.float64))


def run(tmp_path, formula, *operands, **roles):
    found = operation(formula, width=operands[0].shape[-1], **roles)
    with loaded(build(tmp_path, found)) as operator:
        return operator(*operands).astype(np.float64)


def test_products_overflow_to_infinity_and_not_to_nan(tmp_path):
    x = np.array([3e38, -3e38, np.inf, -np.inf, 1.7e20, 1])
    actual = run(tmp_path, "(x * 1.3) * (x * 0.7) * y", x, np.full(6, -1.1))
    np.testing.assert_allclose(actual, [*[-np.inf] * 5, -1], rtol=0.01)


def test_softmax_gives_masked_values_nothing(tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 50))
    mask = np.where(np.arange(50) < 20, 0, [[-np.inf], [-3.38e38], [-1e9], [-1e4]])
    actual = run(tmp_path, "softmax(x * 0.3 + y)", x, mask)
    assert not actual[:, 20:].any()
    np.testing.assert_allclose(actual.sum(-1), 1, rtol=2e-3)


def test_layer_norm_survives_a_mean_far_above_the_spread(tmp_path):
    x = np.full((3, 777), 1000.0) * [[1], [-7], [3]]
    x = x.astype(bfloat16).astype(np.float64)
    x[:2, ::97] += [[4], [32]]
    actual = run(tmp_path, "layer_norm(x, 1e-12)", x)
    expected = with_numpy(parse("layer_norm(x, 1e-12)"), {"x": x})
    np.testing.assert_allclose(actual, expected, rtol=2**-7)


def test_negative_numbers_have_only_whole_powers(tmp_path):
    x, y = np.meshgrid([-2.5, -1, 0, 0.5, 3], [-2, -0.5, 0, 1.25, 3, 4])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(tmp_path, "x ** y", x, y), x**y, rtol=2**-7)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("relu(x) + w * minimum(x, 0)", {"w": 0.25}),
        (XIELU, {"w": 0.8, "w2": 0.5, "w3": -1e-6, "w4": 0.8}),
    ],
    ids=["prelu", "xielu"],
)
def test_activations_with_weights_hold_on_every_finite_input(tmp_path, formula, weights):
    operands = {name: np.array(value, bfloat16) for name, value in weights.items()}
    operands["x"] = PATTERNS[EXPONENTS != 0x7F80].view(bfloat16)
    with loaded(
        build(tmp_path, operation(formula, **dict.fromkeys(weights, "scalar")))
    ) as operator:
        actual = operator(**operands).astype(np.float64)
    exact = with_numpy(parse(formula), operands)
    exact = np.where(exact > 3.396e38, np.inf, exact)
    np.testing.assert_allclose(actual, exact, rtol=2**-7, atol=1e-6)
