"""Surveys every model type from an empty cache, and prints coverage, cost and the ranking.

python benchmarks/survey.py [--jobs 2] [--keep FILE]

It takes a few minutes, and reads memory from /proc, so it needs Linux.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from iron_analyze.inputs.shipped import model_class_name

SAMPLE_SECONDS = 0.2
#: How the cause begins when transformers cannot build a type's default config.
NOT_BUILT = ("it cannot be built", "its config cannot be built", "it needs `pip install")

Model = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=2, help="worker processes")
    parser.add_argument("--keep", type=Path, help="also save the survey's JSON here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        survey, seconds, peak = run_survey(arguments.jobs, cache)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        _, repeat_seconds, _ = run_survey(arguments.jobs, cache)
        upstream, _, _ = run_survey(arguments.jobs, cache, "--registry=iron")
    if arguments.keep:
        arguments.keep.write_text(json.dumps(survey))
    print(f"transformers {survey['transformers']}, {survey['device']}, {arguments.jobs} jobs\n")
    rows = [
        *coverage(survey["models"]),
        ("Time", f"{seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU)"),
        ("Peak memory, all processes", f"{peak / 1e9:.1f} GB"),
        ("Time of a repeat", f"{repeat_seconds:.1f} s"),
    ]
    print_table(("Measure", "Result"), rows)
    both = {"iron and bundled": survey, "iron": upstream}
    print_table(
        ("Registries", "Supported", "Gaps", "Unknown", "Causal LMs supported", "Or closable"),
        [(name, *verdicts(each["models"])) for name, each in both.items()],
    )
    for name, each in both.items():
        ranking = [
            (f"`{gap['kind']}`", gap["blocks"], gap["unlocks"], commonest(gap))
            for gap in each["gaps"]
        ]
        print_table((f"Missing from {name}", "Blocks", "Unlocks", "Commonest gaps"), ranking)


def run_survey(jobs: int, cache: str, *flags: str) -> tuple[dict[str, Any], float, int]:
    """The survey, its wall time, and the most resident memory of its processes together."""
    command = [sys.executable, "-m", "iron_analyze", "survey", "--json", "--jobs", str(jobs)]
    environment = {**os.environ, "IRON_ANALYZE_CACHE": cache}
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen([*command, *flags], stdout=output, env=environment)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(SAMPLE_SECONDS)
        seconds = time.perf_counter() - start
        output.seek(0)
        return json.load(output), seconds, peak


def resident_bytes(parent: int) -> int:
    pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if parent in (int(path.parent.name), int(fields[1])):
            pages += int(fields[21])
    return pages * resource.getpagesize()


def coverage(models: list[Model]) -> list[tuple[str, str]]:
    base = listed_in("MODEL_MAPPING_NAMES", models)
    scans = Counter(model["scan"] for model in base)
    whole = sum(model["scan"] == "trace" and "untraced" not in model["kinds"] for model in base)
    causal = listed_in("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", models)
    built = [model for model in causal if not (model["error"] or "").startswith(NOT_BUILT)]
    traced = [model for model in causal if model["scan"] == "trace"]
    unknown, calls = (sum(model[key] for model in traced) for key in ("unknown_calls", "calls"))
    return [
        ("Base model types traced", f"{scans['trace']} of {len(base)}"),
        ("Of those, with no part left untraced", str(whole)),
        ("Read from source instead", str(scans["source"])),
        ("Given only a cause", str(scans[None])),
        ("Causal LMs traced", f"{len(traced)} of the {len(built)} that build, of {len(causal)}"),
        ("Unknown calls in traced causal LMs", f"{unknown / calls:.2%} ({unknown:,} of {calls:,})"),
    ]


def verdicts(models: list[Model]) -> list[object]:
    counts = Counter(model["verdict"] for model in models)
    causal = listed_in("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", models)
    traced = [model for model in causal if model["scan"] == "trace"]
    supported = sum(model["verdict"] == "supported" for model in traced)
    closable = sum(model["closable"] and not model["unknown_calls"] for model in traced)
    shares = (f"{n} ({n / len(traced):.0%})" for n in (supported, supported + closable))
    return [counts["supported"], counts["gaps"], counts["unknown"], *shares]


def listed_in(table: str, models: list[Model]) -> list[Model]:
    return [model for model in models if model_class_name(model["name"], table)]


def commonest(gap: dict[str, Any]) -> str:
    variants = [(name, count) for name, count in gap["variants"].items() if name != gap["kind"]]
    return ", ".join(f"`{name}` ({count})" for name, count in variants[:2])


def print_table(heads: tuple[str, ...], rows: list[Any]) -> None:
    for row in [heads, ["---"] * len(heads), *rows]:
        print(f"| {' | '.join(map(str, row))} |")
    print()


if __name__ == "__main__":
    main()
