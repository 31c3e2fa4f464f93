import pytest

from iron_analyze.inputs.quantization import read_quantization
from tests.inputs.samples import refusal

ROWS, COLUMNS = SHAPE = (512, 1280)
WEIGHTS = ROWS * COLUMNS
UP = "model.layers.3.mlp.up_proj"
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}


def compressed(layout, ignore=("lm_head",), **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    settings = {"format": layout, "config_groups": groups, "ignore": list(ignore)}
    return {"quant_method": "compressed-tensors", **settings}


def scheme(settings, path=UP, role="linear", shape=SHAPE, **config):
    return read_quantization({"quantization_config": settings, **config}).scheme_for(
        path, role, shape
    )


# Each sum lists the tensors of the makers' own layer, in bytes.
@pytest.mark.parametrize(
    ("settings", "format", "expected"),
    [
        (AWQ, "int4", WEIGHTS // 8 * 4 + 10 * (ROWS // 8) * 4 + 10 * ROWS * 2),
        (AWQ | {"version": "GEMV"}, "int4", WEIGHTS // 2 + ROWS * 2 * 4 + ROWS * 16 * 2),
        (GPTQ, "int4", WEIGHTS // 2 + 10 * (ROWS // 8) * 4 + 10 * ROWS * 2 + COLUMNS * 4),
        (GPTQ | {"bits": 8, "group_size": -1}, "int8", WEIGHTS + ROWS + ROWS * 2 + COLUMNS * 4),
        (FP8, "fp8_e4m3", WEIGHTS + 4 * 10 * 4),
        (FP8 | {"scale_fmt": "ue8m0"}, "fp8_e4m3", WEIGHTS + 4 * 10),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8_e4m3", WEIGHTS + 4 + 4),
        (NF4, "nf4", WEIGHTS // 2 + WEIGHTS // 64 * 4 + 16 * 4),
        (
            NF4 | {"bnb_4bit_use_double_quant": True},
            "nf4",
            WEIGHTS // 2 + WEIGHTS // 64 + WEIGHTS // 64 // 256 * 4 + 16 * 4 + 256 * 4,
        ),
        ({"load_in_8bit": True}, "int8", WEIGHTS + ROWS * 4),
        ({"bits": 3, "group_size": 64}, "int3", WEIGHTS * 3 // 8 + 2 * ROWS * 20 * 2),
        (
            compressed("float-quantized", num_bits=8, type="float", strategy="channel"),
            "fp8_e4m3",
            WEIGHTS + ROWS * 2,
        ),
        (
            compressed("pack-quantized", num_bits=4, group_size=128, symmetric=False),
            "int4",
            WEIGHTS // 2 + ROWS * 10 * 2 + (ROWS // 8) * 10 * 4 + 2 * 8,
        ),
        (compressed("int-quantized", num_bits=4, strategy="tensor"), "int4", WEIGHTS + 2),
        (
            compressed("nvfp4-pack-quantized", num_bits=4, group_size=16, strategy="tensor_group"),
            "nvfp4",
            WEIGHTS // 2 + WEIGHTS // 16 + 4,
        ),
    ],
)
def test_stored_bytes(settings, format, expected):
    found = scheme(settings)
    assert (found.format, found.understood, found.stored_bytes(SHAPE)) == (format, True, expected)
    assert found.stored_bytes((8, *SHAPE)) == 8 * expected


def test_partial_blocks_have_a_scale():
    assert scheme(FP8).stored_bytes((576, 130)) == 576 * 130 + 5 * 2 * 4


def test_mxfp4_holds_experts_only():
    settings = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
    experts = scheme(settings, "model.layers.0.mlp.experts", "experts")
    assert experts.stored_bytes(SHAPE) == WEIGHTS // 32 * 17
    assert scheme(settings) is None


@pytest.mark.parametrize("settings", [AWQ, GPTQ, FP8, NF4])
def test_the_ends_and_routers_stay_unquantised(settings):
    assert scheme(settings, "lm_head", "output") is None
    assert scheme(settings, "model.embed_tokens", "embedding") is None
    assert scheme(settings, "model.layers.0.mlp.gate", "router") is None


def test_vision_towers_follow_each_method():
    path = "model.visual.blocks.0.attn.qkv"
    assert scheme(AWQ, path) is scheme(GPTQ, path) is None
    assert scheme(FP8, path)
    nested = read_quantization({"text_config": {"quantization_config": FP8}})
    assert nested.scheme_for(path, "linear", SHAPE) is None
    assert nested.scheme_for("model.language_model.layers.0.mlp.up_proj", "linear", SHAPE)


@pytest.mark.parametrize(
    ("entry", "path", "role", "skipped"),
    [
        ("mlp.up", UP, "linear", False),
        ("model.layers.3", UP, "linear", True),
        ("model.layers.3", "model.layers.31.mlp.up_proj", "linear", False),
        ("model.layers.*.mlp", UP, "linear", True),
        (r"model\.layers\.[0-3]\.mlp", UP, "linear", True),
        (UP, "model.language_model.layers.3.mlp.up_proj", "linear", True),
        (f"language_model.{UP}", "model.language_model.layers.3.mlp.up_proj", "linear", True),
        ("visual.*", "model.visual.merger.fc1", "linear", True),
        ("model.layers.0.block_sparse_moe", "model.layers.0.mlp.experts", "experts", True),
        ("gate", "model.layers.0.mlp.experts", "experts", False),
    ],
)
def test_skip_lists_use_checkpoint_names(entry, path, role, skipped):
    assert (scheme(FP8 | {"modules_to_not_convert": [entry]}, path, role) is None) == skipped


def test_compressed_tensors_ignore_list_and_groups():
    tower = "vision_tower.vision_model.encoder.layers.0.mlp.fc1"
    settings = compressed("pack-quantized", [tower, "re:.*lm_head"], num_bits=4, group_size=32)
    wider = {"targets": ["re:.*down_proj$"], "weights": {"num_bits": 8, "group_size": 32}}
    settings["config_groups"]["group_1"] = wider
    assert scheme(settings, "model.vision_tower.encoder.layers.0.mlp.fc1") is None
    assert scheme(settings, "lm_head", "output") is None
    assert scheme(settings).bits == 4
    assert scheme(settings, "model.layers.0.mlp.experts.down_proj", "experts").bits == 8


def test_gptq_overrides():
    dynamic = {r"-:.*\.0\..*": {}, r"+:.*\.3\..*up_proj": {"bits": 8}}
    settings = GPTQ | {"dynamic": dynamic, "lm_head": True}
    assert scheme(settings, "model.layers.0.mlp.up_proj") is None
    assert (scheme(settings).bits, scheme(settings).group_size) == (8, 128)
    assert scheme(settings, "lm_head", "output").bits == 4


def test_mlx_overrides():
    experts = {"model.layers.0.mlp.switch_mlp.gate_proj": {"bits": 8, "group_size": 32}}
    found = read_quantization({"quantization": {"bits": 4, "group_size": 64, UP: False, **experts}})
    assert found.scheme_for("model.embed_tokens", "embedding", SHAPE).bits == 4
    assert found.scheme_for("model.layers.0.mlp.experts", "experts", SHAPE).bits == 8
    assert found.scheme_for(UP, "linear", SHAPE) is None
    assert found.scheme_for("lm_head", "output", (512, 100)) is None
    assert found.describe().startswith("mlx: int4 in groups of 64 with zero points; int8")


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "aqlm"},
        {"some_key": 1},
        AWQ | {"version": "new"},
        compressed("marlin-24", num_bits=4),
        compressed("pack-quantized", num_bits=4)
        | {"sparsity_config": {"format": "sparse-bitmask"}},
    ],
)
def test_what_is_not_recognised_is_marked(settings):
    assert not scheme(settings).understood
    assert "not understood" in read_quantization({"quantization_config": settings}).describe()


def test_no_quantisation():
    assert read_quantization({"quantization_config": None, "quantization_bit": 0}) is None


def test_faulty_settings_name_their_key():
    assert "quantization_config.group_size" in refusal(scheme, AWQ | {"group_size": 0})
    assert "weight_block_size" in refusal(scheme, FP8 | {"weight_block_size": [0]})
    assert "not a regular expression" in refusal(scheme, compressed("dense", ["re:("], num_bits=4))
