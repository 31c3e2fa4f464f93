"""Scaffolds and tests each distinct pointwise and row-wise region, on both emulated devices.

The regions are those of transformers' causal LMs at their default configs, and every entry of
its ACT2CLS. Each operator must also make `check` match its operations as native.

    python -m benchmarks.rowwise_coverage [--activations | MODEL...]
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from transformers import LlamaConfig
from transformers.activations import ACT2CLS

from benchmarks.rowwise_operators import failures, survey_regions, write
from iron_analyze.checking import analyse
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import match
from iron_analyze.registry.kinds import DEVICES
from iron_analyze.registry.loading import entries_of
from iron_analyze.scaffolding.drafts import drafts_for
from iron_analyze.scaffolding.rowwise.description import obstacle
from iron_analyze.scaffolding.rowwise.support import closes_unaided
from iron_analyze.specifying.target import Target, choose_target

Region = tuple[str, Target]


def activations(names: Sequence[str] = tuple(ACT2CLS)) -> Iterator[Region]:
    """Each as the activation of a small Llama. One that does nothing has no operations."""
    sizes = {"hidden_size": 128, "intermediate_size": 1376, "num_attention_heads": 2}
    for name in names:
        config = LlamaConfig(hidden_act=name, num_hidden_layers=1, vocab_size=64, **sizes)
        target = choose_target(analyse(config, seq_len=64), "linear")
        inside = [f for f in target.report.operations if f.path.endswith("act_fn")]
        yield name, replace(target, operations=tuple(f for f in inside if f.status != "host"))


def regions(models: Sequence[str]) -> Iterator[Region]:
    for formula, (model, calls) in survey_regions(models).items():
        target = choose_target(analyse(model), calls[0].kind)
        yield f"{model}: {formula}", replace(target, operations=tuple(calls))


def fault(target: Target, folder: Path) -> str:
    """What keeps the scaffolded operator from closing the gap, or nothing."""
    operations = target.operations
    if reason := next(filter(None, map(obstacle, operations)), None):
        return reason
    try:
        drafts = drafts_for(target)
    except IronAnalyzeError as error:
        return error.message
    for draft in drafts:
        operator = write(folder / draft.name, draft.files)
        for device in DEVICES:
            if failed := failures(operator, device):
                return f"on {device}, {failed[0]}"
    kernels = [kernel for draft in drafts for kernel in entries_of(folder / draft.name, "own")]
    served = (match(each, kernels, device) for each in operations for device in DEVICES)
    return next((f"{m.status}: {m.reason}" for m in served if m.status != "native"), "")


def report(title: str, found: Iterator[Region]) -> None:
    passed = promised = broken = count = 0
    for label, target in found:
        operations = target.operations
        with tempfile.TemporaryDirectory() as folder:
            problem = fault(target, Path(folder)) if operations else ""
        marked = all(map(closes_unaided, operations))
        count, passed = count + 1, passed + (not problem)
        promised, broken = promised + marked, broken + (marked and bool(problem))
        verdict = "FAIL" if problem else "pass" if operations else "none"
        print(f"{verdict} {'*' if marked else ' '} {label[:90]}  {problem}".rstrip(), flush=True)
    print(f"{title}: {passed} of {count} pass. check marks {promised} (*), of which {broken} fail.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default, every causal LM")
    parser.add_argument("--activations", action="store_true", help="only ACT2CLS")
    arguments = parser.parse_args()
    if not arguments.models:
        report("ACT2CLS", activations())
    if not arguments.activations:
        report("Regions", regions(arguments.models))


if __name__ == "__main__":
    main()
