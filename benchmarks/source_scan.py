"""Times the source scan of a 2,000-line model, and checks it against built models.

python benchmarks/source_scan.py            # time, in fresh processes
python benchmarks/source_scan.py --sweep    # every shipped type; takes several minutes
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.resolve import from_config
from iron_analyze.inputs.shipped import model_class_name, model_folder, model_types
from iron_analyze.source import scan_source

RUNS = 7
TARGET_SECONDS = 1.0
AS_CUSTOM_CODE = {
    "from ... import": "from transformers import",
    "from ...": "from transformers.",
    "from ..": "from transformers.models.",
    "AutoModel.from_config(config.vision": "Qwen3_5VisionModel(config.vision",
    "AutoModel.from_config(config.text": "Qwen3_5TextModel(config.text",
}
#: The import of libcst and the search for the same code are both inside the timed part.
TIMED_PROGRAM = """
import sys, time
from iron_analyze.inputs.resolve import resolve
from iron_analyze.source import scan_source
wall, cpu = time.perf_counter(), time.process_time()
scan = scan_source(resolve(sys.argv[1]))
print(time.perf_counter() - wall, time.process_time() - cpu, len(scan.operations))
assert "torch" not in sys.modules
"""


def write_custom_model(folder: Path) -> int:
    """Present transformers' Qwen3.5 as custom code, and return the lines of its modeling file."""
    for kind in ("configuration", "modeling"):
        text = (model_folder("qwen3_5") / f"{kind}_qwen3_5.py").read_text(encoding="utf-8")
        for shipped, custom in AS_CUSTOM_CODE.items():
            text = text.replace(shipped, custom)
        (folder / f"{kind}_qwen3_5.py").write_text(text, encoding="utf-8")
    auto_map = {
        "AutoConfig": "configuration_qwen3_5.Qwen3_5Config",
        "AutoModel": "modeling_qwen3_5.Qwen3_5ForConditionalGeneration",
    }
    (folder / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    return text.count("\n")


def time_scan() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        lines = write_custom_model(Path(folder))
        command = [sys.executable, "-c", TIMED_PROGRAM, folder]
        runs = [subprocess.check_output(command, text=True).split() for _ in range(RUNS)]
    wall, cpu, layers = (
        statistics.median(map(float, column)) for column in zip(*runs, strict=True)
    )
    print(
        f"{lines} lines, {layers:.0f} layers: {wall:.2f} s, {cpu:.2f} s of CPU (median of {RUNS})"
    )
    return wall < TARGET_SECONDS


def built_layers(model_type: str, architecture: str) -> Counter[tuple[str, str]] | None:
    """The layers that hold weights in the model that transformers builds, if it builds."""
    import torch
    import transformers

    try:
        with torch.device("meta"):
            model: Any = getattr(transformers, architecture)(
                transformers.CONFIG_MAPPING[model_type]()
            )
    except Exception:
        return None
    return Counter(
        (re.sub(r"(?<![^.])\d+(?![^.])", "*", path), type(module).__name__)
        for path, module in model.named_modules(remove_duplicate=False)
        if list(module.parameters(recurse=False)) and "Param" not in type(module).__name__
    )


def sweep() -> None:
    totals: Counter[str] = Counter()
    for model_type in sorted(model_types()):
        base = model_class_name(model_type, "MODEL_MAPPING_NAMES")
        config = {"model_type": model_type, "architectures": [base] if base else None}
        try:
            scan = scan_source(from_config(model_type, config))
        except IronAnalyzeError as error:
            totals["refused"] += 1
            print(f"{model_type}: {error.message}")
            continue
        totals["scanned"] += 1
        if base and (built := built_layers(model_type, base)):
            listed = {(found.path, found.layer): found.count for found in scan.operations}
            wrong = [key for key, count in built.items() if listed.get(key) != count]
            totals["built"] += 1
            totals["with every layer and count right"] += not wrong
            if wrong:
                print(f"{model_type}: {len(wrong)} of {len(built)} differ, such as {wrong[0]}")
    print(dict(totals))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true")
    if parser.parse_args().sweep:
        sweep()
    else:
        sys.exit(0 if time_scan() else 1)
