"""Configs whose keys do not say what the model builds."""

import pytest
import transformers

import iron_analyze
from tests.check.configs import TINY_LLAMA
from tests.check.reports import calls, of_kind, only


def widths(report):
    return {found.attributes["out_features"] for found in of_kind(report, "linear")}


def test_head_size_is_not_hidden_size_over_heads(check):
    config = {**TINY_LLAMA, "model_type": "qwen3", "num_key_value_heads": 1, "head_dim": 192}
    assert only(check(config), "attention").attributes["head_dim"] == 192


@pytest.mark.parametrize(("used", "window"), [(False, None), (True, 64)])
def test_a_window_that_is_switched_off_is_full_attention(check, used, window):
    config = {**TINY_LLAMA, "model_type": "qwen2", "num_key_value_heads": 1}
    config |= {"sliding_window": 64, "use_sliding_window": used, "max_window_layers": 0}
    assert only(check(config), "attention").attributes["window"] == window


def test_old_and_new_rope_keys_give_the_same_operations(check):
    base = {**TINY_LLAMA, "model_type": "phi"}
    old = {"partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear", "factor": 2.0}}
    new = {"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5, "rope_theta": 1e4}
    report = check(base | old)
    assert report.operations == check(base | {"rope_parameters": new}).operations
    assert only(report, "rope").attributes["width"] == 32


def test_keys_left_out_are_the_class_defaults(check):
    report = check({"model_type": "gemma3_text", "num_hidden_layers": 1})
    attention = only(report, "attention").attributes
    assert (attention["heads"], attention["kv_heads"]) == (8, 4)


def test_intermediate_size_is_not_always_the_width(check):
    config = {"model_type": "lfm2", "num_hidden_layers": 1, "intermediate_size": 12288}
    assert 8192 in widths(check(config))
    assert 12288 not in widths(check(config))


def test_an_assumed_head_is_named_and_a_stated_one_is_used(check):
    assert any("LlamaForCausalLM was assumed" in note for note in check(TINY_LLAMA).notes)
    stated = check({**TINY_LLAMA, "architectures": ["LlamaModel"]})
    assert (stated.model.architecture, stated.notes) == ("LlamaModel", ())


def test_a_named_attention_kernel_is_ignored(check):
    named = {**TINY_LLAMA, "_attn_implementation": "some-owner/some-kernel"}
    assert check(named).operations == check(TINY_LLAMA).operations


def test_a_config_object_is_the_same_as_its_file(check):
    config = transformers.AutoConfig.for_model(**TINY_LLAMA)
    assert iron_analyze.check(config, registries="iron").operations == check(TINY_LLAMA).operations


def test_quantised_weights_have_their_real_bytes_and_a_dequantize_step(check):
    awq = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
    report = check({**TINY_LLAMA, "quantization_config": awq})
    packed = 2 * (4 * 128 * 128 + 3 * 128 * 256)
    plain = report.model.parameters - packed
    assert report.model.weight_bytes == 2 * plain + packed // 2 + packed // 128 * 2.5
    assert calls(report, "dequantize") == calls(report, "dequantize", "decode") == 14
    assert [gap.id for gap in report.gaps if gap.status == "missing"] == ["dequantize-awq"]
    assert "Left unquantised: model.embed_tokens, lm_head." in report.notes


def test_an_unknown_quantiser_is_never_supported(check):
    report = check({**TINY_LLAMA, "quantization_config": {"quant_method": "brand-new"}})
    assert report.verdict == "unknown"


def test_more_tokens_than_learnt_positions_is_an_error(check):
    with pytest.raises(iron_analyze.IronAnalyzeError, match="positions for 1,024 tokens"):
        check("gpt2", seq_len=2000)
