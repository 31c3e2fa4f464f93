"""Scaffolds and tests each distinct pointwise and row-wise region, on both emulated devices.

The regions are those of transformers' causal LMs at their default configs, and every entry of
its ACT2CLS. Each operator must also make `check` match its operations as native.

    python -m benchmarks.rowwise_coverage [--activations | MODEL...]
"""

import argparse
import tempfile
from collections import Counter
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
#: The test that holds the reference, and not the kernel, to account.
TIE = "test_reference_matches_transformers"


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


def faults(target: Target, folder: Path) -> tuple[list[str], list[str]]:
    """What keeps the scaffolded operators from closing the gap, and why any has no `TIE`."""
    if reason := next(filter(None, map(obstacle, target.operations)), None):
        return [reason], []
    try:
        drafts = drafts_for(target)
    except IronAnalyzeError as error:
        return [error.message], []
    operators = [write(folder / draft.name, draft.files) for draft in drafts]
    found = [line for each in operators for device in DEVICES for line in failures(each, device)]
    kernels = [kernel for each in operators for kernel in entries_of(each, "own")]
    served = (match(each, kernels, device) for each in target.operations for device in DEVICES)
    found += [f"{each.status}: {each.reason}" for each in served if each.status != "native"]
    return list(dict.fromkeys(found)), [draft.untied for draft in drafts if draft.untied]


def report(title: str, found: Iterator[Region]) -> None:
    tally: Counter[str] = Counter()
    for label, target in found:
        with tempfile.TemporaryDirectory() as folder:
            problems, untied = faults(target, Path(folder)) if target.operations else ([], [])
        marked = all(map(closes_unaided, target.operations))
        tally.update(
            regions=1,
            passed=not problems,
            untied=bool(untied) and not problems,
            marked=marked,
            broken=marked and bool(problems),
        )
        verdict = "FAIL" if problems else "pass" if target.operations else "none"
        remarks = [*problems, *(f"untied: {reason}" for reason in untied)]
        print(f"{verdict} {'*' if marked else ' '} {label}", *remarks, sep="\n    ", flush=True)
    print(
        f"{title}: {tally['passed']:d} of {tally['regions']} pass, "
        f"{tally['untied']:d} of them with no {TIE}. "
        f"check marks {tally['marked']:d} (*), of which {tally['broken']:d} fail."
    )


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
