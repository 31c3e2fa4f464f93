"""Short phrases for reports, operations and quantities."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from iron_analyze.estimating.estimate import Estimate
from iron_analyze.estimating.times import two_digits
from iron_analyze.registry import Operation, Status
from iron_analyze.registry.kernel import show
from iron_analyze.registry.kinds import KINDS
from iron_analyze.report.gaps import Gap
from iron_analyze.report.report import Model, Report

Attributes = Mapping[str, Any]

WORST_FIRST = ("missing", "unknown", "composed", "padded", "native", "host")
_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
_BOUNDS = {"compute": "compute", "dram": "DRAM", "launch": "launch", "cpu": "CPU"}


def worst(statuses: Iterable[str]) -> str:
    return min(statuses, key=WORST_FIRST.index, default="-")


def detail(operation: Operation) -> str:
    """What sets an operation apart from others of its kind, whatever the phase."""
    attributes = operation.attributes
    if "formula" in attributes:
        return str(attributes["formula"])
    if "calls" in attributes:
        return (
            f"as {attributes['same_as']}"
            if attributes["same_as"]
            else ", ".join(attributes["calls"])
        )
    if operation.placement == "unknown" or operation.kind not in KINDS:
        return operation.layer
    sizes = _SIZES.get(operation.kind, lambda a: str(a.get("function", "")))(attributes)
    features = [
        name.replace("_", " ") + ("" if attributes[name] is True else f" {show(attributes[name])}")
        for name in KINDS[operation.kind].features
        if attributes.get(name) and operation.kind not in ("moe_router", "dequantize")
    ]
    return ", ".join([sizes, *features])


def percent(fraction: float) -> str:
    """Never rounds a part up to the whole, or down to nothing."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def quantity(count: int, units: tuple[str, ...] = ("", "K", "M", "B", "T")) -> str:
    power = min((len(str(round(float(f"{count:.3g}")))) - 1) // 3, len(units) - 1)
    return f"{count / 1000**power:.3g}{units[power]}"


def size(count: int) -> str:
    return quantity(count, (" B", " kB", " MB", " GB", " TB"))


def modelled(number: float) -> str:
    """Two significant digits, with no exponent."""
    rounded = two_digits(number)
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def modelled_time(seconds: float) -> str:
    scale, unit = next((s, u) for s, u in _TIME_UNITS if two_digits(seconds) >= s or u == "us")
    return f"{modelled(seconds / scale)} {unit}"


def modelled_size(count: int) -> str:
    return size(int(two_digits(count)))


def gap_counts(report: Report) -> str:
    """What follows the verdict, in brackets."""
    counts = Counter(gap.status for gap in report.gaps if report.scan == "trace")
    phrases = [f"{count} {status}" for status, count in counts.items()]
    if report.verdict != "supported":
        nouns: dict[Status, str] = {"missing": "missing kernel", "unknown": "unknown part"}
        phrases = [plural(counts[s], noun) for s, noun in nouns.items() if counts[s]]
    return f" ({', '.join(phrases)})" if phrases else ""


def caution(report: Report) -> str:
    by_evidence: dict[str, list[str]] = {}
    for kernel, evidence in report.unproven_kernels.items():
        by_evidence.setdefault(evidence, []).append(kernel)
    lists = (f"{', '.join(kernels)} ({evidence})" for evidence, kernels in by_evidence.items())
    return f"it rests on kernels not known to have run on an NPU: {'; '.join(lists)}"


def facts(model: Model) -> str:
    sizes = []
    if model.parameters is not None and model.weight_bytes is not None:
        sizes = [f"{quantity(model.parameters)} parameters", f"{size(model.weight_bytes)} stored"]
    return ", ".join([model.architecture, *sizes, *filter(None, [model.quantization])])


def place(gap: Gap) -> str:
    others = len({operation.path for operation in gap.operations}) - 1
    return f"{gap.layer} at {gap.path or 'the top'}" + (f" and {others} more" if others else "")


def weight(gap: Gap) -> str:
    """Prefill is bound by arithmetic and decode by memory; the larger share is given."""
    prefill, decode = gap.shares.get("prefill"), gap.shares.get("decode")
    measures = [(prefill.flops if prefill else 0, "prefill FLOPs")]
    if decode and decode.bytes:
        measures.append((decode.bytes, "decode bytes"))
    elif prefill:
        measures.append((prefill.bytes, "prefill bytes"))
    part, words = max(measures)
    share = f", {percent(part)} of {words}" if part else ""
    return share + (f", saves {modelled_time(gap.saves_s)}" if gap.saves_s else "")


def speeds(estimate: Estimate) -> list[str]:
    """A phrase for each phase: how fast it is, and what sets that."""
    rate, phases = estimate.decode_tokens_per_s, estimate.phases
    first = modelled_time(estimate.prefill_s) + (" to the first token" if rate else " a pass")
    figures = [first, f"{modelled(rate or 0)} tokens/s"]
    return [
        f"{figure} ({_BOUNDS[time.bound]}-bound)"
        for figure, time in zip(figures, phases.values(), strict=False)
    ]


def memory(estimate: Estimate) -> str:
    sizes = estimate.memory
    parts = {"weights": sizes.weights, "cache": sizes.state, "activations": sizes.activations}
    listed = ", ".join(f"{modelled_size(count)} {name}" for name, count in parts.items() if count)
    return f"{modelled_size(estimate.memory_bytes)}: {listed}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _attention(a: Attributes) -> str:
    heads = f"{a['heads']}/{a['kv_heads']}" if a["heads"] != a["kv_heads"] else a["heads"]
    width = (
        f"{a['head_dim']}/{a['value_dim']}" if a["head_dim"] != a["value_dim"] else a["head_dim"]
    )
    return f"{heads} heads of {width}{', causal' * a['causal']}{', cross' * a['cross']}"


def _window(a: Attributes) -> str:
    stride = f" stride {max(a['stride'])}" if max(a["stride"]) > 1 else ""
    return f"{show(a['kernel'])}{stride}"


def _convolution(a: Attributes) -> str:
    grouping = "" if a["grouping"] == "dense" else f", {a['grouping']}"
    return f"{a['in_channels']}>{a['out_channels']}, k{_window(a)}{grouping}"


_SIZES: Mapping[str, Callable[[Attributes], str]] = {
    **dict.fromkeys(["linear", "matmul"], lambda a: f"{a['in_features']}>{a['out_features']}"),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "conv_transpose"], _convolution),
    **dict.fromkeys(["max_pool", "avg_pool"], _window),
    "attention": _attention,
    "rope": lambda a: f"{a['width']} in {a['layout']}",
    "embedding": lambda a: f"{a['entries']} rows of {a['width']}",
    "reduce": lambda a: f"{a['function']} of {a['width']}",
    "group_norm": lambda a: f"{a['channels']} in {plural(a['groups'], 'group')}",
    "moe_router": lambda a: f"top {a['top_k']} of {a['experts']}, {a['scoring'] or 'raw'}",
    "moe_experts": lambda a: f"{a['top_k']} of {a['experts']}, width {a['intermediate_size']}",
    "selective_scan": lambda a: f"{a['channels']} channels, state {a['state_size']}",
    "ssd_scan": lambda a: f"{a['heads']} heads of {a['head_dim']}, state {a['state_size']}",
    "gated_delta_rule": lambda a: f"{a['heads']} heads of {a['key_dim']}x{a['value_dim']}",
    "dequantize": lambda a: " ".join(dict.fromkeys([a["method"], a["format"]])),
}
