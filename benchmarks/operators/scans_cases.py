"""State-space scans and delta rules of real models."""

import functools
from collections.abc import Callable
from typing import Any

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.common.recurrence import samples
from iron_analyze.operators.gated_delta_rule.op import GatedDeltaRule
from iron_analyze.operators.gated_delta_rule.reference import reference as delta_reference
from iron_analyze.operators.selective_scan.op import SelectiveScan
from iron_analyze.operators.selective_scan.reference import reference as selective_reference
from iron_analyze.operators.ssd_scan.op import SsdScan
from iron_analyze.operators.ssd_scan.reference import reference as ssd_reference

#: With the products for each element of state and token. An exponential counts as none.
OPERATORS: dict[str, tuple[Any, Callable[..., Any], Callable[..., Any], int]] = {
    "gated_delta_rule": (GatedDeltaRule, delta_reference, samples.delta_rule, 4),
    "selective_scan": (SelectiveScan, selective_reference, samples.selective_scan, 4),
    "ssd_scan": (SsdScan, ssd_reference, samples.ssd_scan, 3),
}


def work(name: str, batch: int, tokens: int, *sizes: int) -> Work:
    operator, reference, sample, products = OPERATORS[name]
    operands = sample(batch, tokens, *sizes)
    y, state = reference(**operands)
    return Work(
        lambda: operator()(**operands),
        (y, state),
        bytes=sum(each.nbytes for each in operands.values()) + 2 * y.size + state.nbytes,
        macs=products * tokens * state.size,
        unit="lanes",
    )


def cases(name: str, layer: str, *sizes: int, prompt: int = 0, batch: int = 1) -> list[Case]:
    phases = {f"prefill of {prompt}": prompt, "decode" + f", batch {batch}" * (batch > 1): 1}
    return [
        Case(name, f"{layer}, {phase}", functools.partial(work, name, batch, tokens, *sizes))
        for phase, tokens in phases.items()
        if tokens
    ]


delta, selective, ssd = (functools.partial(cases, name) for name in OPERATORS)

CASES = [
    *delta("Qwen3.5 0.8B: 16 heads of 128 x 128", 16, 16, 128, 128, prompt=2048),
    *delta("Qwen3-Next: 32/16 heads of 128 x 128", 32, 16, 128, 128, prompt=512),
    *delta("Qwen3-Next: 32/16 heads of 128 x 128", 32, 16, 128, 128, batch=4),
    *delta("OLMo Hybrid: 30 heads of 96 x 192", 30, 30, 96, 192, prompt=333),
    *delta("Kimi Linear: 32 heads of 128 x 128", 32, 32, 128, 128, True, prompt=512),
    *selective("Mamba 130M: 1536 x 16", 1536, 16),
    *selective("Mamba 2.8B: 5120 x 16", 5120, 16, prompt=2048),
    *selective("Jamba, Falcon-Mamba: 8192 x 16", 8192, 16, prompt=512),
    *selective("Jamba, Falcon-Mamba: 8192 x 16", 8192, 16, batch=4),
    *ssd("Mamba-2: 128/8 heads of 64 x 128", 128, 8, 64, 128, prompt=512),
    *ssd("Falcon-H1 1.5B: 48/1 heads of 64 x 256", 48, 1, 64, 256, prompt=512),
    *ssd("Nemotron-H 56B: 256/8 heads of 64 x 256", 256, 8, 64, 256),
    *ssd("128/8 heads of 80 x 128", 128, 8, 80, 128),
    *ssd("Zamba2: 8/1 heads of 640 x 64", 8, 1, 640, 64),
]
