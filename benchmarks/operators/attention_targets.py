"""Prints attention's modelled time against composing it, within a window, and at random shapes.

python -m benchmarks.operators.attention_targets
"""

import importlib
import random
from collections.abc import Callable
from statistics import median

from benchmarks.operators.measuring import PEAK_MACS, Work, measure
from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.session import emulate
from iron_analyze.emulator.timing import RATES

DEVICE = "npu2"
TOKENS = 2048
SAMPLE = 12
#: Heads, KV heads, head size, features, and the kernels that read and write every score between
#: the two products. The scale and the mask are taken as free.
LAYERS = {
    "Gemma 2 2B": (8, 4, 256, {"soft_cap": 50.0}, ["tanh", "multiply by the cap", "softmax"]),
    "Gemma 2 27B": (32, 16, 128, {"soft_cap": 50.0}, ["tanh", "multiply by the cap", "softmax"]),
    "gpt-oss": (64, 8, 64, {"sinks": True}, ["softmax"]),
}


def composed_seconds(heads: int, size: int, passes: int) -> float:
    """A lower bound: each kernel is one launch at its roofline, with products in bfp16."""
    rates, scores = RATES[DEVICE], heads * TOKENS**2
    moving_s = 2 * scores / rates.dram_bytes_per_s
    peak = NPUS[DEVICE].cores * PEAK_MACS[DEVICE]["bfp16"] * rates.clock_hz
    product_s = max(moving_s, scores * size / peak)
    return 2 * (rates.launch_s + product_s) + passes * (rates.launch_s + 2 * moving_s)


def print_against_composed(work: Callable[..., Work]) -> None:
    print(f"| Layer, {TOKENS:,} tokens | Fused, ms | Composed, at least, ms | Ratio |")
    print("| --- | --- | --- | --- |")
    for name, (heads, kv_heads, size, features, between) in LAYERS.items():
        fused = measure(work(heads, kv_heads, size, TOKENS, TOKENS, **features), DEVICE).seconds
        composed = composed_seconds(heads, size, len(between))
        print(f"| {name} | {fused * 1e3:.1f} | {composed * 1e3:.1f} | {composed / fused:.1f} |")


def print_window_growth(work: Callable[..., Work]) -> None:
    print("\n| Tokens, window 512 | Modelled, µs | Per token, µs |\n| --- | --- | --- |")
    for tokens in (1024, 2048, 4096, 8192):
        seconds = measure(work(4, 1, 256, tokens, tokens, window=512), DEVICE).seconds
        print(f"| {tokens:,} | {seconds * 1e6:,.0f} | {seconds * 1e6 / tokens:.2f} |")


def print_random_shapes(work: Callable[..., Work]) -> None:
    print(f"\n| {SAMPLE} random shapes | Lowest share | Median share | Fewest vector cycles |")
    print("| --- | --- | --- | --- |")
    draw = random.Random(7)
    for phase, fewest, most in [
        ("Decode", 1000, 9000),
        ("Prefill", 1000, 2500),
        ("Prefill", 200, 1000),
    ]:
        results = []
        for _ in range(SAMPLE):
            kv_heads, keys = draw.randint(1, 6), draw.randint(fewest, most)
            heads = (kv_heads * draw.randint(1, 6), kv_heads, draw.choice([64, 80, 96, 128, 256]))
            if phase == "Decode":
                results.append(measure(work(*heads, 1, keys, capacity=most), DEVICE))
            else:
                results.append(
                    measure(work(*heads, keys, keys, causal=draw.random() < 0.7), DEVICE)
                )
        shares = [result.roofline_share for result in results]
        figures = (min(shares), median(shares), min(result.vector_share for result in results))
        print(
            f"| {phase}, {fewest:,} to {most:,} keys",
            *(f"{f:.0%}" for f in figures),
            sep=" | ",
            end=" |\n",
        )


def main() -> None:
    with emulate(DEVICE):
        work = importlib.import_module("benchmarks.operators.attention_cases").work
        print_against_composed(work)
        print_window_growth(work)
        print_random_shapes(work)


if __name__ == "__main__":
    main()
