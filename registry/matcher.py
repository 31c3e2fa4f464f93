"""Matches operations against a set of kernels on one device."""

from collections.abc import Sequence
from dataclasses import replace

from iron_analyze.registry.covering import cover
from iron_analyze.registry.decomposition import decompositions, launches
from iron_analyze.registry.kernel import Kernel
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.operation import Operation
from iron_analyze.registry.trial import LEAVE_ON_CPU, RUNS_ON_NPU, Match, Trial, kernel_names

#: Masks that change nothing until there are more keys than they span.
_SPANS = ("window", "chunk")


def match(
    operation: Operation, kernels: Sequence[Kernel], device: str, decompose: bool = True
) -> Match:
    """The best way that `kernels` offer to run `operation` on `device`.

    Without `decompose`, it is not split into operations of other kinds.
    """
    if operation.placement != "npu":
        return Match(operation.placement, reason=operation.remark)
    dtype = next((tensor.dtype for tensor in operation.outputs), "bfloat16")
    if KINDS[operation.kind].by_formula:
        by_formula = [kernel for kernel in kernels if KINDS[kernel.kind].by_formula]
        return cover(operation, dtype, by_formula, device)
    single = _single_kernel(operation, dtype, kernels, device)
    if single.status != "missing":
        return single
    if operation.kind == "embedding":
        return Match("host", reason="a table look-up")
    return _composed(operation, single, kernels, device) if decompose else single


def _single_kernel(
    operation: Operation, dtype: str, kernels: Sequence[Kernel], device: str
) -> Match:
    attributes = operation.attributes
    features = {name for name in KINDS[operation.kind].features if attributes.get(name)}
    dormant = {
        name for name in _SPANS if name in features and attributes["keys"] <= attributes[name]
    }
    # A weight is one more operand to a matmul kernel; the reverse would need prepacking.
    kinds = (operation.kind, "matmul") if operation.kind == "linear" else (operation.kind,)
    trials = [
        Trial(kernel, attributes, kernel.violations(attributes, features - dormant, device, dtype))
        for kernel in kernels
        if kernel.kind in kinds
    ]
    if not trials:
        return Match("missing", (), f"no {operation.kind} kernel in the registries", LEAVE_ON_CPU)
    best = min(trials, key=lambda trial: trial.rank)
    result = best.match()
    if result.status != "missing":
        result = replace(result, launches=launches(operation, best))
        for span in sorted(dormant - set(best.kernel.features)):
            limit = f"{best.kernel.id} has no {span}: exact up to {attributes[span]} tokens"
            result = replace(result, reason="; ".join(filter(None, [result.reason, limit])))
    elif all(obstacle.attribute in _SPANS for obstacle in best.obstacles):
        longest = min(obstacle.found for obstacle in best.obstacles)
        result = replace(result, workaround=f"exact up to {longest} tokens")
    return result


def _composed(operation: Operation, single: Match, kernels: Sequence[Kernel], device: str) -> Match:
    result = single
    for decomposition in decompositions(operation):
        parts = [match(part, kernels, device) for part in decomposition.parts]
        blocked = next((part for part in parts if part.status not in RUNS_ON_NPU), None)
        if blocked is None:
            used = tuple(kernel for part in parts for kernel in part.kernels)
            workaround = f"compose from {' + '.join(kernel_names(used))}"
            if any(part.status == "padded" for part in parts):
                workaround += ", padded"
            if single.workaround != LEAVE_ON_CPU:
                workaround += f"; one kernel is {single.workaround}"
            calls = tuple(
                replace(launch, count=launch.count * decomposition.repeats)
                for part in parts
                for launch in part.launches
            )
            reason = f"{single.reason}; composing it costs {decomposition.extra_cost}"
            return Match("composed", used, reason, workaround, single.cause, calls)
        if operation.kind != "attention":
            result = blocked
        else:
            result = replace(single, reason=f"{single.reason}; unfused, {blocked.reason}")
    return result
