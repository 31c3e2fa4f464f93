"""Scores the estimates of `check` on operator tests measured on an npu2, and plots them.

python benchmarks/estimate_fit.py [PLOT.svg]

The measurements and the choice of fitted tests are those of emulator_timing.py. That benchmark
knows each test's tiles and kernel; `check` knows only the shapes, so it is scored apart.
"""

import csv
import math
import re
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from emulator_timing import FITTED, STREAMING_KERNELS

import iron_analyze
from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.timing import RATES, model_time
from iron_analyze.estimating.workloads import workload
from iron_analyze.registry import Operation

LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
#: From the same CI: prompt length to seconds to the first token, and tokens per second.
LLAMA_MEASURED = {13: (0.63, 4.3), 2048: (2.70, 4.05)}
COLOURS = {"fitted": "#9a9a9a", "GEMM": "#0072b2", "GEMV": "#d55e00", "row-wise": "#009e73"}


def operation_and_columns(test: str) -> tuple[str, Operation, int]:
    family = re.split(r"_\d", test)[0]
    numbers = [int(number) for number in re.findall(r"\d+", test)]
    if family in STREAMING_KERNELS:
        size = numbers[1] * numbers[2] if family == "rope" else 2048
        moved = 2 * size * (1 + STREAMING_KERNELS[family][1])
        return "row-wise", Operation("pointwise", flops=5 * size, bytes=moved), numbers[0]
    m, k, n = numbers[:3] if family == "gemm" else (1, numbers[1], numbers[0])
    sizes = {"rows": m, "in_features": k, "out_features": n}
    product = Operation("matmul", sizes, flops=2 * m * k * n, bytes=2 * (m * k + k * n + m * n))
    return ("GEMM", product, numbers[6]) if family == "gemm" else ("GEMV", product, numbers[4])


def points() -> list[tuple[str, float, float]]:
    """Each test's group, measured seconds and modelled seconds."""
    found = []
    table = Path(__file__).with_name("emulator_timing.csv").read_text(encoding="utf-8")
    for row in csv.DictReader(table.splitlines()):
        test, measured = row["test"], float(row["microseconds"]) / 1e6
        group, operation, columns = operation_and_columns(test)
        load = workload(operation, replace(NPUS["npu2"], columns=columns))
        modelled = model_time(load, RATES["npu2"]).seconds
        found.append(("fitted" if test.startswith(FITTED) else group, measured, modelled))
    return found


def plot(found: list[tuple[str, float, float]]) -> str:
    def at(seconds: float) -> float:
        return round(100 * (math.log10(seconds) + 4.3), 1)

    parts = ['<rect x="-70" y="-350" width="440" height="400" fill="white"/>']
    for seconds, label in {1e-4: "0.1 ms", 1e-3: "1 ms", 1e-2: "10 ms", 1e-1: "100 ms"}.items():
        parts += [
            f'<path d="M{at(seconds)} 0V-330M0 -{at(seconds)}H330" stroke="#ddd"/>',
            f'<text x="{at(seconds)}" y="16" text-anchor="middle">{label}</text>',
            f'<text x="-6" y="{4 - at(seconds):.1f}" text-anchor="end">{label}</text>',
        ]
    parts += [
        '<path d="M0 0L330 -330" stroke="#555"/>',
        '<text x="165" y="38" text-anchor="middle">measured on an npu2</text>',
        '<text transform="rotate(-90)" x="165" y="-54" text-anchor="middle">modelled</text>',
    ]
    for row, (group, colour) in enumerate(COLOURS.items()):
        label = group if group == "fitted" else f"{group}, left out of the fit"
        parts.append(f'<text x="10" y="{18 * row - 312}" fill="{colour}">&#9679; {label}</text>')
        parts += [
            f'<circle cx="{at(measured)}" cy="-{at(modelled)}" r="3" fill="{colour}"/>'
            for member, measured, modelled in found
            if member == group
        ]
    box = 'viewBox="-70 -350 440 400" width="520" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {box}>', *parts, "</svg>\n"])


def print_llama() -> None:
    from transformers import LlamaConfig

    for tokens, (first, rate) in LLAMA_MEASURED.items():
        report = iron_analyze.check(LlamaConfig(**LLAMA_1B), seq_len=tokens, registries="iron")
        estimate = report.to_dict()["estimate"]
        print(
            f"Llama 3.2 1B, {tokens} tokens: modelled {estimate['prefill_s']} s and "
            f"{estimate['decode_tokens_per_s']} tokens/s; measured {first} s and {rate} tokens/s"
        )


if __name__ == "__main__":
    scored = points()
    groups = {group: {group} for group in COLOURS} | {"all left out": set(COLOURS) - {"fitted"}}
    for name, members in groups.items():
        errors = [abs(ours / theirs - 1) for group, theirs, ours in scored if group in members]
        print(
            f"{name:13}{len(errors):3} tests, median {median(errors):.1%}, worst {max(errors):.1%}"
        )
    print_llama()
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(plot(scored), encoding="utf-8")
