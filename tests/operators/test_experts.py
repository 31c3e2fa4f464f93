"""Mixtures and quantised weights against transformers, and their limits against what runs."""

import importlib
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from ml_dtypes import float8_e4m3fn
from transformers import AutoConfig, AutoModel
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.metal_quantization import _affine_dequantize_tensor
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import iron_analyze
from iron_analyze import operators
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.common.quantized import checkpoints
from iron_analyze.operators.common.quantized.matrix import Quantized
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.dequantize.samples import expected_weights, sample
from iron_analyze.operators.moe_experts.reference import reference as mixture
from iron_analyze.operators.moe_router.reference import reference as routing
from iron_analyze.registry import Operation, load_kernels, match
from iron_analyze.scan.recognise.routing import _standard

CLASSES = {"moe_router": "MoeRouter", "moe_experts": "MoeExperts", "dequantize": "Dequantize"}
SMALL = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SMALL |= {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
CONFIGS = {
    "mixtral": {},
    "qwen3_moe": {"moe_intermediate_size": 24, "num_experts": 8},
    "gpt_oss": {"num_local_experts": 8},
    "deepseek_v3": {"moe_intermediate_size": 24, "first_k_dense_replace": 0}
    | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2},
    "llama4_text": {"num_local_experts": 8, "intermediate_size_mlp": 24},
}
ROUTER_SETTINGS = ["top_k", "scoring", "scores_first", "renormalize", "scale"]
ROUTER_SETTINGS += ["groups", "top_groups", "group_best"]


@pytest.fixture
def npu2():
    with emulate("npu2"):
        yield


def load(kind):
    return getattr(importlib.import_module(f"iron_analyze.operators.{kind}.op"), CLASSES[kind])


def limits(kind, attribute):
    text = (Path(operators.__file__).parent / kind / "operator.toml").read_text()
    entries = tomllib.loads(text)["kernel"]
    return [value for entry in entries for value in entry["limits"][attribute]["one_of"]]


def is_accepted(kind, attributes, device):
    return match(Operation(kind, attributes), load_kernels(["bundled"]), device).status == "native"


def findings(config, *kinds):
    report = iron_analyze.check(config, seq_len=8, cache=False)
    return [next(each for each in report.operations if each.kind == kind) for kind in kinds]


@pytest.mark.parametrize("model_type", CONFIGS)
def test_references_equal_the_mixture_of_transformers(model_type):
    config = AutoConfig.for_model(model_type, **SMALL, **CONFIGS[model_type])
    router, experts = findings(config, "moe_router", "moe_experts")
    assert router.status == experts.status == "native"
    layer = AutoModel.from_config(config, dtype=torch.float32).layers[0]
    block = layer.feed_forward if model_type == "llama4_text" else layer.mlp
    torch.manual_seed(0)
    for name, tensor in block.state_dict().items():
        # Large enough for gpt-oss's clamps to matter.
        tensor.normal_(0, 0 if "shared" in name else 1 if "experts" in name else 0.2)
    x = torch.randn(1, 20, 32)
    with torch.no_grad():
        expected = block(x)
    state = {name.replace("router.", "gate."): t.numpy() for name, t in block.state_dict().items()}
    up, down = state["experts.gate_up_proj"], state["experts.down_proj"]
    biases = [state.get(f"experts.{name}_proj_bias") for name in ("gate_up", "down")]
    if model_type in ("gpt_oss", "llama4_text"):
        up, down = up.swapaxes(1, 2), down.swapaxes(1, 2)
    if model_type == "gpt_oss":
        gates_first = np.r_[0:48:2, 1:48:2]
        up, biases[0] = up[:, gates_first], biases[0][:, gates_first]

    weights, indices = routing(
        x[0].numpy(),
        state["gate.weight"].T,
        state.get("gate.bias"),
        state.get("gate.e_score_correction_bias"),
        **{name: router.attributes[name] for name in ROUTER_SETTINGS},
    )
    settings = {name: experts.attributes[name] for name in ("activation", "scales_input")}
    result = mixture(x[0].numpy(), indices, weights, up, down, *biases, **settings)
    expected = expected[0] if isinstance(expected, tuple) else expected
    np.testing.assert_allclose(result, expected.reshape(20, 32), rtol=1e-4, atol=1e-3)


def test_any_router_that_check_accepts_equals_the_standard_one(device):
    pick, accepted = random.Random(device).choice, 0
    for _ in range(40):
        groups, size = pick([None, None, 2, 7, 32, 33]), pick([2, 9, 24, 32, 130])
        experts, tokens, hidden = size * (groups or pick([1, 8])), pick([1, 4, 37]), pick([5, 200])
        kept = groups and pick(range(1, groups))
        settings = {
            "top_k": min(pick([1, 8, 64, 65]), size * (kept or 1)),
            "scoring": pick(["softmax", "sigmoid", "sigmoid", None, "softplus"]),
            "scores_first": pick([True, False]),
            "renormalize": pick([True, False]),
            "groups": groups,
            "top_groups": kept,
            "group_best": groups and pick([1, 2]),
        }
        settings["renormalize"] &= settings["scoring"] is not None
        x, w = normal(tokens, hidden), normal(hidden, experts, scale=hidden**-0.5)
        bias = normal(experts).astype(np.float32) / 50 if pick([True, False]) else None
        attributes = settings | {"tokens": tokens, "hidden_size": hidden, "experts": experts}
        router = load("moe_router")(**settings)
        if not is_accepted("moe_router", attributes, device):
            with pytest.raises(ValueError, match="moe_router needs"):
                router(x, w, None, bias)
            continue
        weights, indices = router(x, w, None, bias)
        dense = np.zeros((tokens, experts))
        np.put_along_axis(dense, indices, weights, 1)
        logits = torch.from_numpy(x.astype(np.float64) @ w.astype(np.float64))
        expected = _standard(logits, 0 if bias is None else torch.from_numpy(bias), settings)
        np.testing.assert_allclose(dense, expected, rtol=1e-4, atol=1e-6)
        accepted += 1
    assert 10 < accepted < 40


def routed(tokens, hidden, experts, top_k):
    generator = np.random.default_rng(0)
    indices = generator.random((tokens, experts)).argsort()[:, :top_k]
    return normal(tokens, hidden), indices, generator.random(indices.shape, np.float32)


def test_any_experts_that_check_accepts_run(device):
    pick, accepted = random.Random(device).choice, 0
    for _ in range(12):
        top_k, tokens = pick([(1, 150), (2, 1), (5, 9), (64, 2), (65, 1)])
        hidden, inner, experts = pick([1, 30, 130]), pick([17, 40, 200]), top_k + pick([0, 3])
        settings = {"activation": "silu(x) * y", "scales_input": pick([True, False])}
        up = normal(experts, 2 * inner, hidden, scale=hidden**-0.5)
        down = normal(experts, hidden, inner, seed=1, scale=inner**-0.5)
        biases = [normal(*each.shape[:2]) for each in (up, down)] * pick([0, 1])
        operands = *routed(tokens, hidden, experts, top_k), up, down, *biases
        sizes = {"tokens": tokens, "hidden_size": hidden, "intermediate_size": inner}
        sizes |= {"experts": experts, "top_k": top_k, "gated": True, "bias": bool(biases)}
        operator = load("moe_experts")(**settings)
        if is_accepted("moe_experts", sizes | settings, device):
            assert_close(operator(*operands), mixture(*operands, **settings))
            accepted += 1
        else:
            with pytest.raises(ValueError, match="top k at most 64"):
                operator(*operands)
    assert accepted > 5


@pytest.mark.parametrize("activation", limits("moe_experts", "activation"))
def test_every_listed_activation(npu2, activation):
    operator = load("moe_experts")(activation=activation)
    up = np.concatenate([normal(3, 32, 48, scale=s) for s in (1, 0.1)] * (1 + operator.gated), 1)
    operands = *routed(8, 48, 3, 2), up, normal(3, 48, 64)
    assert_close(operator(*operands), mixture(*operands, activation=activation))


def test_only_the_chosen_experts_cross_dram(npu2):
    operator, up, down = load("moe_experts")(), normal(16, 1024, 512), normal(16, 512, 512)
    for top_k in (1, 4):
        with record_launches() as launches:
            operator(*routed(1, 512, 16, top_k), up, down)
        needed = top_k * (up[0].nbytes + down[0].nbytes)
        assert needed < sum(launch.dram_read_bytes for launch in launches) < 1.05 * needed


def test_quantised_experts(device):
    def matrix(shape, seed):
        return sample("mxfp4", shape, (1, 32), seed=seed)

    halves = [[matrix((64, 96), 2 * expert + half) for half in (0, 1)] for expert in range(3)]
    up, down = list(map(Quantized.stacked, halves)), [matrix((96, 64), i) for i in range(3)]
    plain_up = np.array([np.concatenate(list(map(expected_weights, pair))) for pair in halves])
    plain_down = np.array(list(map(expected_weights, down)))
    tokens, biases = routed(5, 96, 3, 2), (normal(3, 128), normal(3, 96, scale=0.1))
    result = load("moe_experts")()(*tokens, up, down, *biases)
    assert_close(result, mixture(*tokens, plain_up, plain_down, *biases))


def test_any_weights_that_check_accepts_run(device):
    pick = random.Random(device).choice
    linear = importlib.import_module("iron_analyze.operators.dequantize.linear").QuantizedLinear()
    blocks = [None if n == "none" else (1, n) for n in limits("dequantize", "group_size")]
    for format in limits("dequantize", "format"):
        shape, is_integer = (pick([1, 31, 600]), pick([7, 144, 1100])), format.startswith("int")
        options = {name: is_integer and pick([True, False]) for name in ("zeros", "offsets")}
        matrix = sample(format, shape, pick([*blocks, (16, 16), (128, 80)]), **options)
        assert is_accepted("dequantize", matrix.attributes, device)
        weights = load("dequantize")()(matrix)
        assert (weights == expected_weights(matrix).astype(weights.dtype)).all()
        x = normal(pick([1, 9, 70]), shape[1])
        assert_close(linear(x, matrix), x.astype(np.float32) @ weights.astype(np.float32).T)


def test_four_bit_weights_cross_dram_packed(npu2):
    linear = importlib.import_module("iron_analyze.operators.dequantize.linear").QuantizedLinear()
    matrix = sample("int4", (1024, 2048), (1, 128), zeros=True)
    with record_launches() as launches:
        linear(normal(2048), matrix)
    assert 8 * launches[0].dram_read_bytes / matrix.codes.size < 4.4


@pytest.mark.parametrize(
    ("quantization", "status"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "native"),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "native"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "native"),
        ({"bits": 4, "group_size": 64}, "native"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 24}, "missing"),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, "missing"),
    ],
    ids=str,
)
def test_check_of_quantised_models(quantization, status):
    config = AutoConfig.for_model("llama", **SMALL | {"hidden_size": 128})
    config.quantization_config = quantization
    assert findings(config, "dequantize")[0].status == status


def integers(*shape, below):
    return np.random.default_rng(shape).integers(0, below, shape).astype(np.uint8)


def words(codes, bits, dtype=np.int32):
    """Each row as one long number, with the first code lowest."""
    size = -(-codes.shape[1] * bits // 32) * 4
    numbers = (sum(int(code) << bits * i for i, code in enumerate(row)) for row in codes)
    return np.array([np.frombuffer(n.to_bytes(size, "little"), dtype) for n in numbers])


def affine(bits):
    """Codes, zeros, scales and the weights that they stand for."""
    codes, zeros = integers(32, 96, below=2**bits), integers(32, 3, below=2**bits)
    zeros[0] = 0
    scales = normal(32, 3).astype(np.float16)
    weights = (codes.astype(np.float32) - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    return codes, zeros, scales, weights


def assert_holds(matrix, weights):
    np.testing.assert_array_equal(expected_weights(matrix), weights)


def test_awq():
    codes, zeros, scales, weights = affine(4)
    order = np.add.outer(range(0, 32, 8), [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    qweight, qzeros = (words(each[order].T, 4) for each in (codes, zeros))
    assert_holds(checkpoints.from_awq(qweight, qzeros, scales.T), weights)


@pytest.mark.parametrize(("bits", "version"), [(2, 1), (3, 1), (4, 1), (4, 2), (8, 1)])
@pytest.mark.parametrize("desc_act", [False, True])
def test_gptq(bits, version, desc_act):
    codes, zeros, scales, weights = affine(bits)
    inputs = np.random.default_rng(0).permutation(96) if desc_act else np.arange(96)
    stored_zeros = (zeros.astype(int) - (version == 1)) % 2**bits
    tensors = words(codes[:, inputs], bits).T, words(stored_zeros.T, bits), scales.T, inputs // 32
    layout = "gptq" if version == 1 else "gptq_v2"
    matrix = checkpoints.from_gptq(*tensors, bits=bits, checkpoint_format=layout)
    assert_holds(matrix, weights[:, inputs])


@pytest.mark.parametrize("bits", [3, 4, 8])
def test_compressed_tensors(bits):
    codes, zeros, scales, weights = affine(bits)
    tensors = words(codes, bits), scales, np.array(codes.shape)
    read = checkpoints.from_compressed_tensors
    assert_holds(read(*tensors, words(zeros.T, bits).T, bits=bits), weights)
    signed = (codes.astype(int) - 2 ** (bits - 1)).astype(np.int8)
    symmetric = signed.astype(np.float32) * scales.repeat(32, 1)
    assert_holds(read(*tensors, bits=bits), symmetric)
    assert_holds(checkpoints.from_int8(signed, scales), symmetric)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_mlx(bits):
    codes, _, scales, _ = affine(bits)
    weight, biases = words(codes, bits), normal(32, 3, seed=1).astype(np.float16)
    expected = _affine_dequantize_tensor(*map(torch.from_numpy, (weight, scales, biases)), 32, bits)
    assert_holds(checkpoints.from_mlx(weight.view(np.uint32), scales, biases, bits=bits), expected)


@pytest.mark.parametrize(
    ("scales", "block"),
    [
        (normal(2, 3).astype(np.float32), (16, 32)),
        (integers(2, 3, below=9) + 120, (16, 32)),
        (normal(32, 1).astype(np.float32), None),
        (np.array([0.3], np.float32), None),
    ],
    ids=["blocks", "ue8m0", "rows", "tensor"],
)
def test_fp8(scales, block):
    weight = normal(32, 96, scale=30).astype(float8_e4m3fn)
    tensor = torch.from_numpy(weight.view(np.uint8)).view(torch.float8_e4m3fn)
    expected = Fp8Dequantize(None)._dequantize_one(tensor, torch.from_numpy(scales), torch.float32)
    assert_holds(checkpoints.from_fp8(weight, scales, block=block), expected)


def test_four_bit_floats():
    blocks, scales = integers(1, 10, 3, 16, below=256), integers(1, 10, 3, below=10) + 115
    tensors = torch.from_numpy(blocks), torch.from_numpy(scales)
    expected = convert_moe_packed_tensors(*tensors, dtype=torch.float32)[0].T
    assert_holds(checkpoints.from_mx(blocks[0], scales[0]), expected)
    local = np.exp2(scales[0].repeat(2, 1) - 120.0).astype(float8_e4m3fn)
    assert_holds(checkpoints.from_nvfp4(blocks.reshape(10, -1), local, np.array([128.0])), expected)


@pytest.mark.parametrize(
    ("format", "values"),
    [("mxfp6_e2m3", [0.125, 1, 7.5, -7.5]), ("mxfp6_e3m2", [0.0625, 0.5, 28, -28])],
)
def test_six_bit_floats(format, values):
    blocks = words(np.tile([0b000001, 0b001000, 0b011111, 0b111111], (1, 8)), 6, np.uint8)
    matrix = checkpoints.from_mx(blocks, np.array([[128]], np.uint8), format=format)
    assert_holds(matrix, 2 * np.tile(values, (1, 8)))
