"""The recurrences' references against transformers, and their limits against what runs."""

import importlib
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import iron_analyze
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.operators.common.recurrence import samples
from iron_analyze.operators.common.recurrence.testing import assert_matches
from iron_analyze.operators.common.recurrence.tiling import fitting
from iron_analyze.operators.gated_delta_rule.reference import reference as delta_rule
from iron_analyze.operators.selective_scan.reference import reference as selective_scan
from iron_analyze.operators.ssd_scan.reference import reference as ssd_scan
from iron_analyze.registry import Operation, match
from iron_analyze.registry.loading import load_kernels

KINDS = {
    "gated_delta_rule": ("GatedDeltaRule", delta_rule, samples.delta_rule),
    "selective_scan": ("SelectiveScan", selective_scan, samples.selective_scan),
    "ssd_scan": ("SsdScan", ssd_scan, samples.ssd_scan),
}


def load(kind):
    return getattr(importlib.import_module(f"iron_analyze.operators.{kind}.op"), KINDS[kind][0])()


def in_transformers(model_type, name):
    return getattr(
        importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}"), name
    )


def tensors(operands):
    return [torch.from_numpy(each.astype(np.float32)) for each in operands.values()]


def assert_equal(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs.reshape(ours.shape), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("l2_norm", [False, True])
@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("qwen3_5", "torch_chunk_gated_delta_rule"),
        ("qwen3_next", "torch_recurrent_gated_delta_rule"),
        ("kimi_linear", "chunk_kimi_delta_attention"),
        ("kimi_linear", "recurrent_kimi_delta_attention"),
    ],
)
def test_the_delta_rule_is_that_of_transformers(model_type, name, l2_norm):
    is_kimi = model_type == "kimi_linear"
    operands = samples.delta_rule(2, 70, 4, 4 if is_kimi else 2, 12, 10, is_kimi)
    *inputs, state = tensors(operands)
    wanted = in_transformers(model_type, name)(
        *inputs, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=l2_norm
    )
    assert_equal(delta_rule(**operands, l2_norm=l2_norm), wanted)


@pytest.mark.parametrize("gate", [False, True])
def test_the_selective_scan_is_that_of_transformers(gate):
    operands = samples.selective_scan(2, 9, 6, 5, gate)
    x, dt, a, b, c, d, bias, state, z, *_ = *tensors(operands), None
    prefill = in_transformers("mamba", "mamba_selective_scan")
    wanted = prefill(x, dt, a, b, c, d, z, bias, delta_softplus=True, return_last_state=True)
    assert_equal(selective_scan(**operands | {"state": None}), wanted)

    step, steps = in_transformers("mamba", "mamba_selective_state_update"), []
    for t in range(9):
        now = (x[..., t], dt[..., t], a, b[..., t], c[..., t])
        steps.append(step(state, *now, d, bias, dt_softplus=True, z=z[..., t] if gate else None))
    assert_equal(selective_scan(**operands), (torch.stack(steps, -1), state))


def test_the_ssd_scan_is_that_of_transformers():
    operands, limit = samples.ssd_scan(2, 9, 6, 2, 3, 5), (0.02, 0.08)
    x, dt, a, b, c, d, bias, state = tensors(operands)
    prefill = in_transformers("mamba2", "mamba2_chunk_scan")
    wanted = prefill(x, dt, a, b, c, 4, d, bias, state, True, limit, return_final_states=True)
    assert_equal(ssd_scan(**operands, step_limit=limit), wanted)

    step, steps = in_transformers("mamba2", "mamba2_selective_state_update"), []
    for t in range(9):
        now = (x[:, t], dt[:, t, :, None], a[:, None, None], b[:, t], c[:, t])
        steps.append(step(state, *now, d[:, None], bias[:, None], dt_softplus=True))
    assert_equal(ssd_scan(**operands), (torch.stack(steps, 1), state))


def drawn(kind, draw):
    """Attributes in the order of the kind's sample. Some are at a limit, and some past it."""

    def size(most):
        return round(most ** draw.random())

    def rows(limit):
        return draw.choice([size(limit), size(limit), limit, limit + size(8)])

    sizes, groups = {"batch": size(3), "tokens": size(40)}, size(5)
    if kind == "selective_scan":
        return sizes | {"channels": size(900), "state_size": rows(128), "gate": size(2) == 1}
    sizes["heads"] = groups * size(4)
    if kind == "ssd_scan":
        return sizes | {
            "groups": groups,
            "head_dim": draw.choice([size(100), 48]),
            "state_size": rows(256),
        }
    sizes |= {"key_heads": groups, "key_dim": rows(256), "value_dim": size(300)}
    return sizes | {"channel_decay": size(2) == 1}


@pytest.mark.parametrize("kind", KINDS)
def test_what_check_accepts_runs_and_the_rest_is_refused(kind, device):
    _, reference, sample = KINDS[kind]
    kernels, draw, accepted = load_kernels(["bundled"]), random.Random(kind + device), set()
    for _ in range(14):
        sizes = drawn(kind, draw)
        operands = sample(*sizes.values())
        status = match(Operation(kind, sizes | {"softplus": True}), kernels, device).status
        accepted.add(status in ("native", "padded"))
        if status in ("native", "padded"):
            assert_matches(load(kind), reference, operands)
        else:
            with pytest.raises(ValueError, match=f"{kind} needs"):
                load(kind)(**operands)
    assert accepted == {True, False}


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("gated_delta_rule", (1, 19, 5, 5, 70, 150)),
        ("selective_scan", (2, 19, 300, 68)),
        ("ssd_scan", (1, 19, 15, 3, 48, 36)),
    ],
)
def test_the_tiling_does_not_change_a_bit(kind, sizes, monkeypatch):
    draw, operands = random.Random(kind), KINDS[kind][2](*sizes)

    def any_tiling(*problem):
        *sizes, machine = problem
        chosen = draw.choice(list(fitting(*sizes)))
        return replace(chosen, columns=draw.randint(1, machine.columns))

    with emulate("npu2"):
        y, state = load(kind)(**operands)
        monkeypatch.setattr("iron_analyze.operators.common.recurrence.launching.plan", any_tiling)
        for _ in range(8):
            other_y, other_state = load(kind)(**operands)
            assert (other_y.tobytes(), other_state.tobytes()) == (y.tobytes(), state.tobytes())


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("gated_delta_rule", (1, 1, 16, 16, 128, 128)),
        ("selective_scan", (3, 1, 5120, 16)),
        ("ssd_scan", (1, 1, 48, 1, 64, 256)),
    ],
)
def test_decode_moves_little_but_the_state_and_weights(kind, sizes):
    operands = KINDS[kind][2](*sizes)
    with emulate("npu2"), record_launches() as launches:
        load(kind)(**operands)
    (launch,) = launches
    needed = sum(each.nbytes for each in operands.values()) + operands["state"].nbytes
    assert launch.dram_read_bytes + launch.dram_written_bytes < 1.06 * needed


def test_a_model_with_a_clamped_step_runs_on_the_scan(tmp_path):
    config = {"model_type": "mamba2", "time_step_limit": [0.01, 0.05]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = iron_analyze.run(tmp_path, random_weights=True, max_tokens=2)
    assert run.divergence is None
    scans = {each.kernel for each in run.operations if each.kind == "ssd_scan"}
    assert scans == {"bundled.ssd_scan"}
