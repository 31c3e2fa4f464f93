import importlib.util
import random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModel

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry import load_kernels
from iron_analyze.report.report import build_report
from iron_analyze.scan.trace.failure import TraceError
from tests.trace.tiny import (
    LLAVA,
    QWEN2_VL,
    STACK,
    TEXT,
    WHISPER,
    WHISPER_ENCODER,
    scan,
    select,
    towers,
    unknown,
)

PRODUCTS = ("linear", "matmul", "attention", "conv1d", "conv2d", "conv3d")


def queries(found, tower):
    return select(found, "attention", tower)[0].attributes["queries"]


def test_each_tower_is_traced_and_names_its_input():
    found = scan(LLAVA, seq_len=32)
    image = "one 56x56 image"
    assert towers(found) == {"text": "32 tokens", "vision": image, "vision projector": image}
    assert queries(found, "vision") == 1 + 4 * 4
    assert [op.attributes["rows"] for op in select(found, "linear", "vision projector")] == [16, 16]
    assert {op.tower for op in found.operations if op.phase == "decode"} == {"text"}
    assert not unknown(found)


def test_towers_that_run_together_name_only_their_own_input():
    vision = {**STACK, "image_size": 64, "patch_size": 16}
    found = towers(scan({"model_type": "clip", "text_config": STACK, "vision_config": vision}))
    assert (found["text"], found["vision"]) == ("77 tokens", "one 64x64 image")
    assert found["head"] == "77 tokens, one 64x64 image"


@pytest.mark.parametrize(("asked", "side"), [(None, 448), (280, 280), (300, 308), (1, 28)])
def test_a_patch_grid_is_rounded_to_whole_merged_patches(asked, side):
    found = scan(QWEN2_VL, image_size=asked, seq_len=8)
    assert towers(found)["vision"].startswith(f"one {side}x{side} image")
    assert queries(found, "vision") == (side // 14) ** 2


def test_a_patch_grid_stays_within_the_preprocessors_pixels():
    found = scan(QWEN2_VL, {"max_pixels": 224 * 224}, seq_len=8)
    assert queries(found, "vision") == 16 * 16


@pytest.mark.parametrize("seed", range(3))
def test_a_vision_tower_costs_what_a_real_run_costs(seed):
    choose = random.Random(seed)
    side, batch = 2 * choose.randint(1, 5), choose.randint(1, 3)
    found = scan(QWEN2_VL, image_size=14 * side, batch=batch, seq_len=8)
    config = AutoConfig.for_model(**QWEN2_VL)
    model = AutoModel.from_config(config, attn_implementation="eager").eval()
    pixels, grid = torch.randn(batch * side * side, 1176), torch.tensor([[1, side, side]] * batch)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.get_image_features(pixels, grid)
    work = [op for op in found.operations if op.tower != "text" and op.kind in PRODUCTS]
    assert sum(op.flops * op.count for op in work) == counter.get_total_flops()


def test_the_preprocessor_decides_the_size_before_the_config():
    config = {"model_type": "dinov2", **STACK, "image_size": 518}
    crop = {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 112}}
    assert towers(scan(config)) == {"vision": "one 518x518 image"}
    assert queries(scan(config, crop), "vision") == 1 + 16 * 8
    assert queries(scan(config, crop, image_size=140), "vision") == 1 + 10 * 10


@pytest.mark.parametrize(
    ("config", "option", "tower", "words"),
    [
        (LLAVA, {"image_size": 112}, "vision", "one 56x56 image"),
        (WHISPER, {"audio_seconds": 5}, "encoder", "30 s of audio"),
    ],
)
def test_a_size_that_a_tower_cannot_take_is_not_ignored_in_silence(config, option, tower, words):
    found = scan(config, seq_len=8, **option)
    assert towers(found)[tower] == words
    assert any("does not apply" in note and words in note for note in found.notes)


@pytest.mark.parametrize(("rate", "frames"), [(None, 99), (8000, 49)])
def test_a_waveform_has_the_length_and_rate_given(rate, frames):
    config = {"model_type": "wav2vec2", **STACK}
    found = scan(config, rate and {"sampling_rate": rate}, audio_seconds=2)
    assert towers(found) == {"audio": "2 s of audio"}
    assert queries(found, "audio") == frames
    assert not select(found, "random")


def test_stacked_frames_halve_the_length_of_a_spectrogram():
    found = scan({"model_type": "wav2vec2-bert", **STACK}, audio_seconds=4)
    first = select(found, "linear")[0].attributes
    assert (first["rows"], first["in_features"]) == (200, 160)


def test_a_tower_that_runs_only_inside_the_prompt_gets_its_placeholders():
    text = {"model_type": "qwen2", **TEXT}
    config = {"audio_config": WHISPER_ENCODER, "text_config": text, "audio_token_index": 7}
    found = scan({"model_type": "qwen2_audio", **config})
    (projector,) = [op for op in select(found, "linear") if "projector" in op.path]
    assert projector.attributes["rows"] == 750
    assert select(found, "attention", phase="decode") and not unknown(found)


def test_a_made_up_image_is_not_taken_for_padding():
    vision = {**STACK, "image_size": 64, "patch_size": 16}
    found = scan(
        {
            "model_type": "smolvlm",
            "text_config": TEXT | {"pad_token_id": 0},
            "vision_config": vision,
        }
    )
    assert queries(found, "vision") == 16
    assert not unknown(found)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "videomae", **STACK, "num_frames": 4}, "4 frames of 224x224"),
        ({"model_type": "patchtst", "context_length": 48}, "48 time steps"),
        ({"model_type": "siglip2_vision_model", **STACK}, "one 256x256 image, as 256 patches"),
        (
            {"model_type": "gemma4_vision", "num_hidden_layers": 1},
            "one 768x768 image, as 2,304 patches",
        ),
        ({"model_type": "audio-spectrogram-transformer", **STACK}, "10.24 s of audio"),
    ],
)
def test_other_layouts(config, words):
    found = scan(config)
    assert list(towers(found).values()) == [words]
    assert not select(found, "untraced")


def test_a_tower_that_fails_is_unknown_and_the_others_are_reported():
    config = {**LLAVA, "vision_feature_layer": 9}
    found = scan(config, seq_len=8)
    (part,) = unknown(found)
    assert (part.tower, part.path) == ("vision projector", "model.multi_modal_projector")
    assert "IndexError" in part.remark
    assert select(found, "attention", "text") and select(found, "attention", "vision")


@pytest.mark.skipif(importlib.util.find_spec("timm") is not None, reason="timm is installed")
def test_a_tower_that_needs_a_package_names_it():
    found = scan({"model_type": "fast_vlm", "text_config": {"model_type": "qwen2", **TEXT}})
    (tower,) = select(found, "untraced", "vision")
    assert "pip install" in tower.remark and "timm" in tower.remark
    assert select(found, "attention", "text")


def test_weights_that_were_not_run_forbid_the_verdict_supported():
    def verdict(config):
        source, kernels = ModelSource("tiny", config), load_kernels(["iron"], [])
        return build_report(source, scan(config, seq_len=128), kernels, "npu2").verdict

    sizes = {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 512, "is_decoder": True}
    bert = {"model_type": "bert", **STACK, **sizes, "architectures": ["BertModel"]}
    assert verdict(bert) == "supported"
    assert verdict({**bert, "add_cross_attention": True}) == "unknown"


def test_an_unused_table_or_norm_is_noted():
    found = scan({"model_type": "deberta-v2", **STACK, "norm_rel_ebd": "layer_norm"})
    assert "Not used with the assumed inputs: encoder.LayerNorm." in found.notes


@pytest.mark.parametrize(
    ("model", "settings"),
    [("dinov2", {"size": 10**9}), ("wav2vec2", {"sampling_rate": "fast"})],
)
def test_senseless_preprocessor_settings_are_a_cause(model, settings):
    with pytest.raises(TraceError, match="its input sizes cannot be read"):
        scan({"model_type": model, **STACK}, settings)


def test_a_mask_that_only_an_image_would_bring_is_noted():
    vision = {**STACK, "image_size": 256, "patch_size": 16}
    gemma = {"model_type": "gemma3", "text_config": TEXT, "vision_config": vision}
    for config, expected in (gemma, True), (LLAVA, False):
        assert any("takes a mask" in note for note in scan(config, seq_len=8).notes) == expected


def test_work_that_a_model_skips_on_a_cpu_is_unknown():
    (part,) = unknown(scan({"model_type": "mra", **STACK}))
    assert "CUDA" in part.remark


def test_code_that_needs_float32_is_traced():
    assert select(scan({"model_type": "fnet", "num_hidden_layers": 1}), "fft")
