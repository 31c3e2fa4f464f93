import numpy as np
import pytest

from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.moe_experts.op import MoeExperts
from iron_analyze.operators.moe_experts.reference import reference

GPT_OSS = "(clamp(y, -7, 7) + 1) * (clamp(x, -inf, 7) * sigmoid(clamp(x, -inf, 7) * 1.702))"


def operands(tokens, hidden, inner, experts, top_k, bias=False, halves=2, spread=1):
    generator = np.random.default_rng([tokens, experts])
    indices = generator.random((tokens, experts)).argsort()[:, :top_k].astype(np.int32)
    up = normal(experts, halves * inner, hidden, seed=1, scale=spread * hidden**-0.5)
    down = normal(experts, hidden, inner, seed=2, scale=inner**-0.5)
    biases = [normal(*each.shape[:2], seed=3) if bias else None for each in (up, down)]
    weights = generator.random(indices.shape, np.float32)
    return [normal(tokens, hidden), indices, weights, up, down, *biases]


def assert_mixes(inputs, **settings):
    assert_close(MoeExperts(**settings)(*inputs), reference(*inputs, **settings))


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1, 1),
        (1, 2048, 768, 3, 2),
        (1, 64, 32, 20, 16),
        (3, 33, 17, 4, 2, True),
        (7, 1100, 530, 2, 1, True),
        (40, 96, 48, 30, 3),
        (300, 40, 24, 2, 2),
    ],
    ids=str,
)
def test_shapes(sizes):
    assert_mixes(operands(*sizes))


def test_clamps_and_biases():
    assert_mixes(operands(9, 96, 80, 4, 2, bias=True, spread=6), activation=GPT_OSS)


def test_without_a_gate():
    assert_mixes(operands(9, 70, 50, 4, 2, bias=True, halves=1), activation="relu(x) * relu(x)")


@pytest.mark.parametrize("top_k", [1, 3])
def test_weights_on_the_input(top_k):
    assert_mixes(operands(6, 100, 64, 4, top_k, bias=True), scales_input=True)


def test_an_expert_may_be_chosen_twice():
    inputs = operands(2, 32, 32, 3, 2)
    inputs[1][:] = 1
    assert_mixes(inputs)


def test_other_experts_and_tokens_do_not_matter():
    x, indices, weights, up, down, *_ = operands(4, 50, 40, 9, 2)
    expected = reference(x, indices, weights, up, down)
    unused = np.setdiff1d(np.arange(9), indices)
    up[unused] = down[unused] = x[0, 0] = np.nan
    result = MoeExperts()(x, indices, weights, up, down)
    assert unused.size and np.isnan(result[0].astype(np.float32)).all()
    assert_close(result[1:], expected[1:])


def test_packed_weights_serve_any_tokens_and_bias():
    operator, (_, _, _, up, down, *biases) = MoeExperts(), operands(1, 48, 32, 4, 2, bias=True)
    packed = operator.pack(up), operator.pack(down)
    for tokens, used in [(20, biases), (1, [-each for each in biases]), (1, [])]:
        routed = operands(tokens, 48, 32, 4, 2)[:3]
        assert_close(operator(*routed, *packed, *used), reference(*routed, up, down, *used))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, normal(3, 8), r"not \(3, 8\) and \(2, 2\)"),
        (1, np.array([[0, 4], [1, 2]]), "integers from 0 to 3"),
        (1, np.array([[0, -1], [1, 2]]), "integers from 0 to 3"),
        (2, np.ones((2, 3)), r"weights must have the shape \(2, 2\)"),
        (3, normal(4, 6, 8), r"up must have the shape \(4, 12, 8\)"),
        (4, normal(4, 6, 8), r"down must be \(experts, 8, I\)"),
        (6, normal(8), r"down_bias must have the shape \(4, 8\)"),
    ],
)
def test_refusals(position, value, message):
    inputs = operands(2, 8, 6, 4, 2)
    inputs[position] = value
    with pytest.raises(ValueError, match=message):
        MoeExperts()(*inputs)


def test_an_unlisted_activation_is_refused():
    with pytest.raises(ValueError, match="needs activation"):
        MoeExperts(activation="exp(x) * y")(*operands(2, 8, 6, 4, 2))
