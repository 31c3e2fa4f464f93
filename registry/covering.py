"""Covers a formula with as few row-wise kernels as possible."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from iron_analyze.registry.formula import ROW_FUNCTIONS, Formula, parse
from iron_analyze.registry.kernel import Kernel
from iron_analyze.registry.operation import Operation
from iron_analyze.registry.patterns import Binding, bindings
from iron_analyze.registry.trial import LEAVE_ON_CPU, Match, Trial, kernel_names

_BF16 = 2
_WORDS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "**": "power",
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], "compare"),
}
_ROLE_WORDS = {
    "full": "a whole tensor",
    "row": "one row for all rows",
    "column": "one value per row",
    "scalar": "a single value",
    "tiled": "a repeated block of rows",
}


@dataclass(frozen=True)
class _Step:
    """One kernel call, or with no `trial` a function that no kernel computes."""

    trial: Trial | None
    #: How many operands the host must first repeat to the size that the kernel takes.
    widened: int = 0
    refusal: str = ""
    #: Whether the kernel is launched once for each repeat of a smaller operand.
    repeated: bool = False


_Plan = Mapping[Formula, _Step]


def cover(operation: Operation, dtype: str, kernels: Sequence[Kernel], device: str) -> Match:
    """Matches an operation that has a `formula`, `operands` and sizes among its attributes."""
    attributes = operation.attributes
    formula = parse(attributes["formula"])
    plans: dict[Formula, _Plan] = {}
    coverer = _Coverer(attributes, dtype, kernels, device)
    for part in formula.parts():
        plans[part] = min(coverer.plans(part, plans), key=_cost) if part.arguments else {}
    plan = plans[formula]
    found = _describe(plan, coverer.refusal_of_whole(formula) if len(plan) > 1 else "")
    if found.status == "missing":
        return found
    if len(plan) == 1:
        return replace(found, launches=(replace(operation, count=1),))
    # Each pass reads its operands from DRAM and writes its result back.
    per_tensor = _BF16 * attributes["size"]
    passes = (
        replace(
            operation,
            flops=operation.flops // len(plan),
            bytes=per_tensor * (1 + _whole_operands(step.trial.kernel)),
            count=1,
        )
        for step in plan.values()
        if step.trial is not None
    )
    return replace(found, launches=tuple(passes))


def _whole_operands(kernel: Kernel) -> int:
    return sum(kernel.operands.get(name, "full") == "full" for name in kernel.pattern.operands)


@dataclass(frozen=True)
class _Coverer:
    attributes: Mapping[str, Any]
    dtype: str
    kernels: Sequence[Kernel]
    device: str

    def plans(self, part: Formula, known: Mapping[Formula, _Plan]) -> Iterator[_Plan]:
        """Every way to compute `part`, given the best plans for its subformulas."""
        refusals = []
        for kernel in self.kernels:
            for binding in bindings(kernel.pattern, part):
                step = self._step(kernel, binding)
                if step.trial is not None:
                    yield _merge(known, list(binding.operands.values()), part, step)
                else:
                    refusals.append(step)
        yield _merge(known, part.arguments, part, refusals[0] if refusals else _Step(None))

    def refusal_of_whole(self, formula: Formula) -> str:
        """The rule that keeps a kernel with just this formula from serving it, if there is one."""
        steps = (
            self._step(kernel, binding)
            for kernel in self.kernels
            if self.device in kernel.devices
            for binding in bindings(kernel.pattern, formula)
            if not any(operand.arguments for operand in binding.operands.values())
        )
        return next((step.refusal for step in steps if step.refusal), "")

    def _step(self, kernel: Kernel, binding: Binding) -> _Step:
        sizes = {**self.attributes, **binding.parameters}
        trial = Trial(kernel, sizes, kernel.violations(sizes, set(), self.device, self.dtype))
        if trial.obstacles:
            return _Step(None, refusal=trial.match().reason)
        widened, repeated = 0, False
        for name, operand in binding.operands.items():
            wanted, found = kernel.operands.get(name, "full"), self._role(operand)
            if wanted == found or ({wanted, found} == {"row", "full"} and sizes["rows"] == 1):
                continue
            prepared = operand.is_number or operand.name in self.attributes.get("prepared", ())
            if not prepared and wanted == "full" and found in ("row", "tiled"):
                repeated = True
            elif not (prepared and (wanted == "full" or found == "scalar")):
                words = f"takes {_ROLE_WORDS[wanted]} as {name}, found {_ROLE_WORDS[found]}"
                return _Step(None, refusal=f"{kernel.id} {words}")
            widened += 2 if wanted == "full" else 1
        return _Step(trial, widened, repeated=repeated)

    def _role(self, part: Formula) -> str:
        if part.is_number:
            return "scalar"
        if part.name:
            return str(self.attributes["operands"][part.name])
        if part.function in ROW_FUNCTIONS and not part.function.startswith("swap"):
            return "column"
        roles = {self._role(argument) for argument in part.arguments} - {"scalar"}
        return "full" if len(roles) > 1 else next(iter(roles), "scalar")


def _merge(
    known: Mapping[Formula, _Plan], operands: Sequence[Formula], part: Formula, step: _Step
) -> _Plan:
    return {**{key: s for operand in operands for key, s in known[operand].items()}, part: step}


def _cost(plan: _Plan) -> tuple[Any, ...]:
    trials = [step.trial for step in plan.values() if step.trial is not None]
    ranks = [sum(column) for column in zip(*(trial.rank for trial in trials), strict=True)]
    widened = sum(step.widened for step in plan.values())
    return (len(plan) - len(trials), len(plan), ranks, widened)


def _describe(plan: _Plan, refusal_of_whole: str) -> Match:
    lacking = {
        _WORDS.get(part.function, part.function): step.refusal
        for part, step in plan.items()
        if step.trial is None
    }
    if lacking:
        absent = [function for function, refusal in lacking.items() if not refusal]
        reasons = (
            [f"no kernel has this formula, nor its {' or '.join(absent)} step"] if absent else []
        )
        reasons += dict.fromkeys(filter(None, lacking.values()))
        cause = "-".join(sorted(absent or lacking))
        if refusal_of_whole and absent:
            return Match("missing", (), refusal_of_whole, LEAVE_ON_CPU, "size")
        return Match("missing", (), "; ".join(reasons), LEAVE_ON_CPU, cause)
    trials = [step.trial for step in plan.values() if step.trial is not None]
    if len(trials) == 1 and any(step.repeated for step in plan.values()):
        kernel = trials[0].kernel
        reason = f"{kernel.id} does not broadcast, so it is launched once per repeat"
        return Match("composed", (kernel,), reason, f"compose from {kernel.id}", "broadcast")
    if len(trials) == 1:
        return trials[0].match()
    kernels = tuple(trial.kernel for trial in trials)
    why = refusal_of_whole or "no single kernel has this formula"
    reason = f"{why}; composing it takes {len(trials)} passes"
    workaround = f"compose from {' + '.join(kernel_names(kernels))}"
    return Match("composed", kernels, reason, workaround, "fusion")
