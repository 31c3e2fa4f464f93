"""The kernels that come closest to an operation, and what keeps each from serving it."""

from dataclasses import dataclass

from iron_analyze.registry import Kernel, match
from iron_analyze.registry.formula import parse
from iron_analyze.registry.kinds import KINDS
from iron_analyze.specifying.target import Target

_MOST = 4
_SCANS = ("selective_scan", "ssd_scan", "gated_delta_rule")
#: The kinds whose kernels do a part of an operation's work, or move data as it would.
_RELATED = {
    "linear": ("matmul",),
    "matmul": ("linear",),
    "attention": ("matmul", "softmax"),
    "moe_experts": ("matmul", "linear"),
    "moe_router": ("matmul", "softmax", "linear"),
    "conv1d": ("conv2d", "matmul"),
    **dict.fromkeys(["conv2d", "conv3d", "conv_transpose"], ("conv2d", "conv1d", "matmul")),
    **dict.fromkeys(["max_pool", "avg_pool"], ("max_pool", "avg_pool", "reduce", "conv2d")),
    "group_norm": ("layer_norm",),
    "reduce": ("rms_norm", "softmax"),
    **dict.fromkeys([*_SCANS, "recurrent", "cumulative"], (*_SCANS, "matmul")),
    **dict.fromkeys(["gather", "scatter", "resample"], ("embedding", "copy")),
    "select": ("moe_router", "reduce"),
    "fft": ("matmul",),
}
_CLOSENESS = ("native", "padded", "composed", "missing")


@dataclass(frozen=True)
class Neighbour:
    kernel: str
    computes: str
    evidence: str
    source: str
    #: How it stands to the operation.
    relation: str


def nearest_kernels(target: Target) -> list[Neighbour]:
    operation = target.operation
    ranked: list[tuple[tuple[float, ...], Kernel, str]] = []
    related = _RELATED.get(operation.kind, ())
    for kernel in target.kernels:
        if kernel in operation.kernels and operation.status != "padded":
            alone = operation.status == "native"
            ranked.append(((0,), kernel, "It serves it." if alone else "It runs a part of it."))
        elif "formula" in operation.attributes and kernel not in operation.kernels:
            if shared := _shared_functions(operation.attributes["formula"], kernel):
                ranked.append(((2, -len(shared)), kernel, f"It also uses {', '.join(shared)}."))
        elif kernel.kind == operation.kind or kernel in operation.kernels:
            ranked.append(_trial(target, kernel))
        elif kernel.kind in related:
            relation = f"It is of a related kind, `{kernel.kind}`."
            ranked.append(((3, related.index(kernel.kind), len(kernel.made_of)), kernel, relation))
    found: dict[str, Neighbour] = {}
    for _, kernel, relation in sorted(ranked, key=lambda entry: entry[0]):
        neighbour = Neighbour(kernel.id, kernel.formula, kernel.evidence, kernel.source, relation)
        found.setdefault(kernel.id, neighbour)
    return list(found.values())[:_MOST]


def _trial(target: Target, kernel: Kernel) -> tuple[tuple[float, ...], Kernel, str]:
    if target.operation.placement != "npu":
        return (1,), kernel, "It is of the kind that the layer seems to be."
    result = match(target.operation, [kernel], target.report.device, decompose=False)
    reason = result.reason.removeprefix(f"{kernel.id} ")
    rank = _CLOSENESS.index(result.status) if result.status in _CLOSENESS else len(_CLOSENESS)
    sentence = f"It {reason}" if reason != result.reason else reason[:1].upper() + reason[1:]
    return (
        (1, rank, reason.count(";")),
        kernel,
        f"{sentence}." if reason else "It would serve it too.",
    )


def _shared_functions(formula: str, kernel: Kernel) -> list[str]:
    if not KINDS[kernel.kind].by_formula:
        return []
    ours, theirs = parse(formula).functions(), parse(kernel.formula).functions()
    named = sorted(name for name in ours & theirs if name.isidentifier())
    return named or ([f"`{name}`" for name in sorted(theirs)] if theirs <= ours else [])
