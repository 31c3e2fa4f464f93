"""References of transformers' own layers, held to the real modules."""

import ast
import itertools

import pytest
import torch

from iron_analyze.lifting.kinds.experts import from_attributes
from iron_analyze.specifying.target import choose_target
from tests.lifting.running import _analysis, lifted, reference_of, run_test

LIFTED = [
    ("mixtral", "MixtralRMSNorm"),
    ("mixtral", "rope"),
    ("mixtral", "attention"),
    ("mixtral", "moe_router"),
    ("mixtral", "moe_experts"),
    ("gpt_oss", "rope"),
    ("gpt_oss", "attention"),
    ("gpt_oss", "moe_router"),
    ("gpt_oss", "moe_experts"),
    ("gemma2", "Gemma2RMSNorm"),
    ("gemma2", "Gemma2MLP"),
    ("gemma2", "GELUTanh"),
    ("gemma2", "attention"),
    ("gemma2", "Gemma2ForCausalLM"),
    ("deepseek_v3", "moe_router"),
    ("llama4_text", "moe_router"),
    ("llama4_text", "moe_experts"),
    ("qwen3_next", "gated_delta_rule"),
    ("qwen3_next", "pointwise-softplus"),
    ("qwen3_next", "Qwen3NextRMSNormGated"),
    ("mamba", "selective_scan"),
    ("mamba2", "ssd_scan"),
    ("bert", "LayerNorm"),
    ("t5", "attention"),
]
TRACED = [
    ("deepseek_v3", "rope"),
    ("llama4_text", "rope"),
    ("mamba", "conv1d"),
    ("bert", "linear"),
    ("bert", "embedding"),
    ("resnet", "conv2d"),
    ("resnet", "max_pool"),
    ("resnet", "avg_pool"),
]


def slightly_wrong(reference):
    def wrong(*operands, **settings):
        result = reference(*operands, **settings)
        return (result[0] * 1.002, *result[1:]) if isinstance(result, tuple) else result * 1.002

    return wrong


@pytest.mark.parametrize(("model", "layer"), sorted(LIFTED + TRACED))
def test_the_generated_test_passes_and_can_fail(model, layer):
    result = lifted(model, layer)
    assert result.from_source == ((model, layer) in LIFTED)
    assert ("Lifted from the source" in result.reference) == result.from_source
    run_test(result)
    with pytest.raises(AssertionError, match="not close"):
        run_test(result, slightly_wrong(reference_of(result.reference)))


@pytest.mark.parametrize(
    ("model", "layer", "right", "wrong"),
    [
        ("gemma2", "GELUTanh", "'tanh'", "'none'"),
        ("gemma2", "attention", "position - key < window", "position - key <= window"),
        ("gemma2", "attention", "soft_cap=50.0", "soft_cap=None"),
        ("gpt_oss", "moe_experts", "ALPHA = 1.702", "ALPHA = 1.7"),
        ("deepseek_v3", "moe_router", "scores + e_score_correction_bias", "scores"),
        ("mixtral", "rope", "(-x2, x1)", "(x2, -x1)"),
    ],
)
def test_a_subtle_fault_in_a_reference_is_caught(model, layer, right, wrong):
    result = lifted(model, layer)
    assert right in result.reference
    with pytest.raises(AssertionError, match="not close"):
        run_test(result, reference_of(result.reference.replace(right, wrong)))


def test_a_reference_stands_alone_and_credits_its_source():
    text = lifted("deepseek_v3", "moe_router").reference
    tree = ast.parse(text)
    imported = {
        getattr(n, "module", None) or n.names[0].name for n in tree.body if hasattr(n, "names")
    }
    assert imported <= {"math", "torch", "torch.nn.functional"}
    credit = " ".join(ast.get_docstring(tree).split())
    assert "DeepseekV3TopkRouter.forward in transformers/models/deepseek_v3/" in credit
    assert "Apache-2.0" in credit
    assert "self" not in text and "norm_topk_prob" not in text


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 7])
def test_any_number_of_rows_in_the_precision_given(dtype, rows):
    x, w = torch.randn(rows, 24, dtype=dtype), torch.randn(24, dtype=dtype)
    result = reference_of(lifted("gemma2", "Gemma2RMSNorm").reference)(x, w)
    # Gemma's 1 + weight is the host's work, so w is the whole factor.
    expected = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w
    assert result.dtype == dtype and torch.equal(result, expected)


def test_a_decode_step_continues_from_the_state():
    scan = reference_of(lifted("mamba", "selective_scan").reference)
    torch.manual_seed(0)
    x, dt, z, b, c = (torch.randn(1, n, 6, dtype=torch.float64) for n in (5, 5, 5, 3, 3))
    a, d, bias = -torch.rand(5, 3).double(), torch.randn(5).double(), torch.randn(5).double()
    start = torch.zeros(1, 5, 3, dtype=torch.float64)

    def run(part, state):
        return scan(
            x[..., part], dt[..., part], a, b[..., part], c[..., part], d, bias, state, z[..., part]
        )

    whole, last_state = run(slice(6), start)
    step, state = run(slice(5, 6), run(slice(5), start)[1])
    torch.testing.assert_close((step, state), (whole[..., 5:], last_state))
    assert not start.any()


def test_one_query_sees_what_the_last_of_a_prompt_does():
    attention = reference_of(lifted("gemma2", "attention").reference)
    q, k, v = (torch.randn(1, heads, 9, 8, dtype=torch.float64) for heads in (4, 2, 2))
    whole = attention(q, k, v, window=3)
    torch.testing.assert_close(attention(q[:, :, -1:], k, v, window=3), whole[:, :, -1:])


@pytest.mark.parametrize("model", ["mixtral", "gpt_oss", "llama4_text"])
def test_experts_written_from_the_trace_equal_the_lifted_ones(model):
    """This is what shows that the gate's rows come first, in the spec's equations too."""
    result = lifted(model, "moe_experts")
    attributes = choose_target(_analysis(model, ()), "moe_experts").operation.attributes
    traced = from_attributes(attributes, result.operands).load()
    torch.manual_seed(0)
    weights, indices = torch.rand(5, 4, dtype=torch.float64).topk(2)
    shapes = itertools.islice([(4, 6, 8), (4, 8, 3), (4, 6), (4, 8)], len(result.operands) - 3)
    operands = [torch.randn(5, 8).double(), indices, weights]
    operands += [3 * torch.randn(shape).double() for shape in shapes]
    torch.testing.assert_close(traced(*operands), reference_of(result.reference)(*operands))


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
        {"quant_method": "gptq", "bits": 8, "group_size": -1, "sym": True},
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        {"quant_method": "fbgemm_fp8"},
    ],
)
def test_quantised_weights(saved, settings):
    model = saved({"model_type": "llama", "num_hidden_layers": 1, "quantization_config": settings})
    result = lifted(model, "dequantize")
    run_test(result)
    with pytest.raises(AssertionError, match="not close"):
        run_test(result, slightly_wrong(reference_of(result.reference)))
