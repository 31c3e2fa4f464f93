"""Times whole commands against importing one of transformers' models, in the same run.

That import is what `check` of amd/IRON's model_analysis costs. Needs a POSIX system.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 5
MEMORY_LIMIT_MB = 600
BASELINE = ["-c", "import transformers.models.llama.modeling_llama"]
LIBRARY = "import iron_analyze; iron_analyze.check({!r}, cache={})"


@dataclass(frozen=True)
class Case:
    name: str
    arguments: list[str]
    target: float | None


def command(*arguments: str) -> list[str]:
    return ["-m", "iron_analyze", *arguments]


def cases(deep_model: Path) -> list[Case]:
    first = ("check", "--no-cache")
    return [
        Case("First `check`, Llama 7B", command(*first, "llama"), 0.9),
        Case("First `check`, Mistral 7B", command(*first, "mistral"), 0.9),
        Case("The same at 131,072 tokens", command(*first, "mistral", "--seq-len=131072"), None),
        Case("The same from Python", ["-c", LIBRARY.format("mistral", False)], None),
        Case("First `check`, DeepSeek-V3", command(*first, "deepseek_v3"), 1.3),
        Case("First `check`, Qwen3-Next", command(*first, "qwen3_next"), 1.3),
        Case("First `check`, 2,048 layers", command(*first, str(deep_model)), None),
        Case("Repeated `check`, Mistral 7B", command("check", "mistral"), 0.1),
        Case("Repeated `check`, Qwen3-Next", command("check", "qwen3_next"), 0.1),
        Case("The same from Python", ["-c", LIBRARY.format("qwen3_next", True)], None),
        Case("`kernels`", command("kernels"), 0.1),
        Case("`--help`", command("--help"), 0.1),
    ]


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds and peak megabytes of one process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(scratch: Path) -> bool:
    os.environ["IRON_ANALYZE_CACHE"] = str(scratch)
    deep_model = scratch / "config.json"
    deep_model.write_text(json.dumps({"model_type": "llama", "num_hidden_layers": 2048}))
    measure(command("check", "mistral", "qwen3_next"))
    programs = [BASELINE, *(case.arguments for case in cases(deep_model))]
    baseline, *runs = zip(*(map(measure, programs) for _ in range(ROUNDS)), strict=True)
    print(f"Baseline: {statistics.median(seconds for seconds, _ in baseline):.2f} s\n")
    print("| Case | Seconds | Ratio | Target | Peak MB |\n| --- | --- | --- | --- | --- |")
    met = True
    for case, results in zip(cases(deep_model), runs, strict=True):
        seconds, megabytes = zip(*results, strict=True)
        ratio = statistics.median(s / base for s, (base, _) in zip(seconds, baseline, strict=True))
        met &= ratio <= (case.target or ratio) and max(megabytes) < MEMORY_LIMIT_MB
        cells = [f"{statistics.median(seconds):.2f}", f"{ratio:.2f}", case.target or ""]
        print("|", case.name, *(f"| {cell}" for cell in cells), f"| {max(megabytes):.0f} |")
    return met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(folder)) else 1)
