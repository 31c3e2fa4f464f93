"""Modelled time and memory, against figures that can be worked out by hand."""

import itertools
import random

import pytest

from iron_analyze.emulator.timing import RATES
from iron_analyze.estimating.workloads import useful_flops
from iron_analyze.registry import Operation
from iron_analyze.report.wording import modelled, modelled_time
from tests.check.configs import LLAMA_1B, TINY_LLAMA, TINY_MIXTRAL
from tests.check.reports import only

BF16 = 2


def test_the_cache_holds_a_key_and_a_value_for_each_token(check):
    memory = check(LLAMA_1B, batch=2).estimate.memory
    assert memory.weights == 1_235_814_400 * BF16
    assert memory.state == 2 * 16 * 2 * 8 * 64 * 2048 * BF16


def test_a_window_bounds_the_cache(check):
    assert check("mistral", seq_len=32768).estimate.memory.state == 32 * 2 * 8 * 128 * 4095 * BF16


def test_latent_attention_caches_its_latent(check):
    assert check("deepseek_v3").estimate.memory.state == 61 * (512 + 64) * 2048 * BF16


def test_layers_that_share_keys_add_no_cache(check):
    config = {"model_type": "gemma4_text", "num_hidden_layers": 12, "num_kv_shared_layers": 6}
    unshared = check(config | {"num_kv_shared_layers": 0})
    assert check(config).estimate.memory.state == unshared.estimate.memory.state // 2


def test_recurrent_state_does_not_grow_with_the_prompt(check):
    short, long = (check("mamba", seq_len=tokens).estimate.memory for tokens in (64, 4096))
    assert short.state == long.state >= 32 * 1536 * 16 * BF16
    assert long.activations > 32 * short.activations


def test_peak_activations_are_those_of_the_widest_step_without_scores(check):
    activations = check(LLAMA_1B, seq_len=32768).estimate.memory.activations
    gated_product = 3 * 32768 * 8192 * BF16
    assert gated_product < activations < 1.25 * gated_product


def test_decode_is_no_faster_than_reading_the_weights(check):
    estimate = check(LLAMA_1B).estimate
    roofline = RATES["npu2"].dram_bytes_per_s / estimate.memory.weights
    assert roofline / 2 < estimate.decode_tokens_per_s < roofline
    assert [time.bound for time in estimate.phases.values()] == ["compute", "dram"]
    assert check(TINY_LLAMA).estimate.phases["decode"].bound == "launch"


def test_the_model_is_the_sum_of_its_operations(check):
    report = check(TINY_MIXTRAL)
    timed = [f for f in report.operations if f.phase == "prefill" and f.status != "host"]
    assert report.estimate.prefill_s == pytest.approx(sum(f.time.seconds * f.count for f in timed))
    assert only(report, "moe_experts").time.bound == "cpu"
    assert any("CPU" in assumption for assumption in report.estimate.assumptions)


def test_gaps_of_one_status_are_ranked_by_their_saving(check):
    gaps = check("qwen3_next").gaps
    for _, alike in itertools.groupby(gaps, key=lambda gap: gap.status):
        savings = [gap.saves_s for gap in alike]
        assert savings == sorted(savings, reverse=True)
    assert gaps[0].kind == "moe_experts"


def test_composed_attention_pays_for_its_scores(check):
    report = check("gemma2")
    assert report.gaps[0].kind == "attention"
    scores = 8 * 2048 * 2048 * BF16
    assert report.gaps[0].saves_s > 26 * 2 * scores / RATES["npu2"].dram_bytes_per_s


def test_json_says_modelled_to_two_digits(check):
    estimate = check(LLAMA_1B, device="npu1").to_dict()["estimate"]
    assert (estimate["modelled"], estimate["calibrated"]) == (True, False)
    assert "not calibrated" in estimate["assumptions"][0]
    for name in ("prefill_s", "decode_tokens_per_s", "memory_bytes"):
        assert estimate[name] == float(f"{estimate[name]:.2g}") > 0
    assert check("bert").to_dict()["estimate"]["decode_tokens_per_s"] is None


def test_figures_are_printed_to_two_digits():
    assert [modelled(n) for n in (0.1649, 2, 9.96, 1234)] == ["0.16", "2.0", "10", "1,200"]
    assert [modelled_time(s) for s in (0.9996, 0.0451, 8e-5)] == ["1.0 s", "45 ms", "80 us"]


def test_masked_scores_are_counted_exactly():
    choose = random.Random(0).choice
    for _ in range(200):
        keys, window = choose(range(1, 40)), choose([None, 1, 7, 50])
        queries = choose(range(1, keys + 1))
        sizes = {"queries": queries, "keys": keys, "window": window, "chunk": None, "causal": True}
        visible = sum(min(position + 1, window or keys) for position in range(keys - queries, keys))
        operation = Operation("attention", sizes, flops=queries * keys)
        assert useful_flops(operation) == pytest.approx(visible)
