"""Runs published models on the emulator, and prints their agreement, time and memory.

python -m benchmarks.run_models IMAGE SOUND...

It downloads about 1.5 GB. Each model runs twice, so that the timed run finds its kernels cached.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from typing import Any

import torch

import iron_analyze

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image")
    parser.add_argument("sounds", nargs="+")
    options = parser.parse_args()
    cases = [
        (CHAT_MODEL, "--prompt", "Explain gravity to a child."),
        ("openai-community/gpt2", "--prompt", "The capital of France is"),
        ("microsoft/resnet-50", "--input", options.image),
        ("google/vit-base-patch16-224", "--input", options.image),
        ("sentence-transformers/all-MiniLM-L6-v2", "--prompt", "A cat sat on the mat."),
        *(("openai/whisper-tiny", "--input", file, "--max-tokens=64") for file in options.sounds),
    ]
    print("| Model | Steps | Cosine | Top-1 | FLOPs on operators | Seconds | Peak GB |")
    print("| --- " * 7 + "|")
    for case in cases:
        measure(case)
        run, seconds, gigabytes = measure(case)
        cosine = f"{run['cosine']:.5f}"
        if run["divergence"] and run["divergence"]["bfloat16_cosine"]:
            cosine += f" ({run['divergence']['bfloat16_cosine']:.5f})"
        print(
            f"| {case[0]} | {run['steps']} | {cosine} | {run['top1_agreement']:.0%} "
            f"| {run['npu_flops_share']:.1%} | {seconds:.1f} | {gigabytes:.1f} |",
            flush=True,
        )
    print(f"\n{CHAT_MODEL} decodes at {tokens_per_second():.1f} tokens/s")


def measure(arguments: tuple[str, ...]) -> tuple[dict[str, Any], float, float]:
    """The result, seconds and peak memory of the whole command. Needs Linux."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "iron_analyze", "run", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return result, time.perf_counter() - start, usage.ru_maxrss / 1e6


def tokens_per_second() -> float:
    """Through the library, with the prefill left out."""
    model, prompt = iron_analyze.convert(CHAT_MODEL), torch.arange(100, 132)[None]

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens)
        return time.perf_counter() - start

    seconds(2)
    return TOKENS / (seconds(TOKENS + 1) - seconds(1))


if __name__ == "__main__":
    main()
