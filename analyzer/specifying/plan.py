"""The operator that `scaffold` would write for a target: its tiling, tolerance and next steps."""

import shlex
from dataclasses import dataclass, field

from iron_analyze.emulator.devices import DEFAULT_NPU
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.scaffolding.rowwise import tiling as rowwise_tiling
from iron_analyze.scaffolding.rowwise import tolerance
from iron_analyze.scaffolding.rowwise.description import describe, variants
from iron_analyze.scaffolding.rowwise.support import closes_unaided, handles
from iron_analyze.scaffolding.tiled import tiling as tiled_tiling
from iron_analyze.scaffolding.tiled.plan import SUMMED
from iron_analyze.scaffolding.tiled.plans import use_of
from iron_analyze.scaffolding.tiled.tiling import Tiling
from iron_analyze.specifying.target import Target

_FOLDER = "npu-ops"


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    #: One for each launch.
    tilings: list[Tiling] = field(default_factory=list)
    #: Why there is no tiling, for an operation that should have one.
    obstacle: str = ""
    tolerance: str = ""
    relative_l2: float | None = None


def plan_for(target: Target, layer: str) -> Plan:
    """`layer` is what `--layer` was given."""
    operation, device = target.operation, target.report.device
    if operation.status == "host":
        return Plan([Step("Nothing is needed: this work belongs on the CPU.")])
    if operation.status == "unknown":
        return Plan(_steps_to_a_trace(target))
    alike = variants([operation, *target.operations])[0]
    compiled = ("formula" in operation.attributes or target.kind == "rope") and handles(alike)
    steps = _steps_to_an_operator(target, layer, compiled)
    try:
        tilings = (rowwise_tiling if compiled else tiled_tiling).tiling_of(alike, device)
    except IronAnalyzeError as error:
        by_hand = Step("Write the operator's folder by hand, starting from the nearest kernel.")
        return Plan([by_hand, *steps[-3:]], [], error.message, str(SUMMED), SUMMED.relative_l2)
    allowed = tolerance.ON_RANDOM_OPERANDS if compiled else use_of(operation).plan.tolerance
    words = str(allowed)
    if compiled and describe(alike).is_function_of_one:
        words += (
            f" On every finite bf16 input, within {tolerance.ULPS} bf16 ulps of float64, "
            f"or {tolerance.ABSOLUTE:g} absolute."
        )
    return Plan(steps, tilings, "", words, allowed.relative_l2)


def command(name: str, target: Target, *words: str) -> str:
    return shlex.join(["iron-analyze", name, target.report.model.name, *target.flags, *words])


def _steps_to_an_operator(target: Target, layer: str, compiled: bool) -> list[Step]:
    device = target.report.device
    test = ["iron-analyze", "test", _FOLDER, *(["--device", device] * (device != DEFAULT_NPU))]
    generate = "Generate the operator. Only the body of its kernel is left."
    if compiled:
        sure = all(map(closes_unaided, target.operations))
        generate = "Generate the operator. Its kernel is complete"
        generate += "." if sure else ", but this formula is hard on bf16 and may need tuning."
    if target.gap is None:
        generate = f"No kernel is missing, but you can make one of your own. {generate}"
    write = "In `kernel.cc`, write the part that is marked, by the steps under Tiling."
    counted = ["--operators", _FOLDER] * (_FOLDER not in target.flags)
    return [
        Step(generate, command("scaffold", target, "--layer", layer, "-o", _FOLDER)),
        *([] if compiled else [Step(write)]),
        Step("Run its tests on the emulator, until they pass.", shlex.join(test)),
        Step("See that the operator is counted.", command("check", target, *counted)),
        Step("On a machine with an NPU, run the same tests.", shlex.join([*test, "--hardware"])),
    ]


def _steps_to_a_trace(target: Target) -> list[Step]:
    report, operation = target.report, target.operation
    again = Step("Once it is traced, ask for its spec again: that has equations and a tiling.")
    if target.source.custom_code and not target.options.trust_remote_code:
        text = "Read the model's code. If you trust it, let the scan run it."
        return [Step(text, command("check", target, "--trust-remote-code")), again]
    if report.scan == "source":
        advice = next((note for note in report.notes if note.startswith("For an exact")), "")
        return [
            Step(advice or "Mend the cause that is given above.", command("check", target)),
            again,
        ]
    if operation.kind == "untraced":
        text = "Mend the cause that is given above, which may be a package or a size, and scan."
        return [Step(text, command("check", target, "--no-cache")), again]
    if operation.kind == "branch":
        return [
            Step("Read the other side of the branch: the scan has not seen what it computes."),
            Step("Keep the decision on the CPU, and give each side's operations their kernels."),
        ]
    return [
        Step("Leave this call on the CPU: no kind of kernel in a registry can stand for it."),
        Step("Or rewrite the layer with operations that `check` knows.", command("check", target)),
    ]
