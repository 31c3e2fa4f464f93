"""Runs, with random weights, every causal LM that `check` calls supported or closable.

python benchmarks/verdict_accuracy.py [TYPE...] [--jobs 2] [--device npu2]

A model passes if it agrees with transformers and at least 99% of its FLOPs ran on operators.
"""

import argparse
from functools import partial
from multiprocessing import Pool

import iron_analyze
from iron_analyze.inputs.shipped import model_class_name, model_types

LEAST_SHARE = 0.99
#: Imported model code and loaded kernels are never freed.
MODELS_PER_PROCESS = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", metavar="TYPE", help="by default, every causal LM")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--device", default="npu2")
    options = parser.parse_args()
    types = options.types or [
        name
        for name in sorted(model_types())
        if model_class_name(name, "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES")
    ]
    survey = iron_analyze.survey(types, device=options.device, jobs=options.jobs)
    claimed = [model.name for model in survey.models if model.is_within_reach]
    passed = 0
    with Pool(options.jobs, maxtasksperchild=MODELS_PER_PROCESS) as pool:
        faults = pool.imap(partial(fault_of, device=options.device), claimed)
        for name, fault in zip(claimed, faults, strict=True):
            passed += fault is None
            print(f"{name}: {fault or 'passes'}", flush=True)
    print(f"\n{passed} of {len(claimed)} pass ({passed / len(claimed):.1%}), emulated")


def fault_of(model_type: str, device: str) -> str | None:
    try:
        run = iron_analyze.run(model_type, random_weights=True, max_tokens=3, device=device)
    except iron_analyze.IronAnalyzeError as error:
        return error.message
    if not run.agrees:
        return f"cosine {run.cosine:.5f}; {run.divergence}"
    if run.npu_flops_share < LEAST_SHARE:
        on_cpu = [each for each in run.operations if each.kernel is None]
        largest = max(on_cpu, key=lambda each: each.flops)
        return f"{run.npu_flops_share:.1%} of FLOPs; {largest.kind}: {largest.reason}"
    return None


if __name__ == "__main__":
    main()
