"""Measures the CPU time that `spec` and `scaffold` add to a scan, each in a new process.

    python -m benchmarks.scaffold_overhead [MODEL:LAYER...]

The process scans with an empty cache, and then runs the command, which finds that scan.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

CASES = [
    *("gemma2:pointwise-tanh", "gemma2:Gemma2RMSNorm", "gemma2:attention", "llama:rope"),
    *("phi:linear", "mixtral:moe_experts", "deepseek_v3:moe_router", "mamba:selective_scan"),
    *("qwen3_next:gated_delta_rule", "resnet:conv2d"),
]
COMMANDS = ("spec", "scaffold")
_CHILD = """
import gc, os, sys
import iron_analyze
from iron_analyze.cli import app

command, model, layer, output = sys.argv[1:]
gc.set_threshold(app._ALLOCATIONS_BETWEEN_COLLECTIONS)
iron_analyze.check(model, registries="iron")
scanned = sum(os.times()[:4])
words = [command, model, "--layer", layer, "--registry", "iron", "-o", output]
app.app(words, standalone_mode=False)
print([scanned, sum(os.times()[:4]) - scanned])
"""


def measure(command: str, model: str, layer: str) -> list[float]:
    """The seconds of the scan, and those that follow it."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-c", _CHILD, command, model, layer, f"{folder}/output"],
            env=os.environ | {"IRON_ANALYZE_CACHE": f"{folder}/cache"},
            capture_output=True,
            check=True,
            text=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:LAYER")
    added: dict[str, list[float]] = {command: [] for command in COMMANDS}
    for case in parser.parse_args().cases:
        for command in COMMANDS:
            scan, rest = measure(command, *case.split(":", 1))
            added[command].append(rest)
            print(f"{case:30} scan {scan:5.2f} s  {command:8} +{rest:.2f} s", flush=True)
    for command, times in added.items():
        print(
            f"{command}: median {statistics.median(times):.2f} s, most {max(times):.2f} s; "
            f"{sum(each < 1 for each in times)} of {len(times)} under 1 s"
        )


if __name__ == "__main__":
    main()
