"""One kernel held against one operation, and the match that results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from iron_analyze.registry.kernel import EVIDENCE, Kernel, Violation
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.operation import Operation

Status = Literal["native", "padded", "composed", "missing", "host", "unknown"]

#: The statuses of work that the NPU can take, best first.
RUNS_ON_NPU: tuple[Status, ...] = ("native", "padded", "composed")

LEAVE_ON_CPU = "leave it on the CPU, or write the kernel"

#: Attributes whose value says best which kernel is lacking.
_VARIANTS = ("method", "grouping", "function")


@dataclass(frozen=True)
class Match:
    """`cause` is a word or two that gaps of one kind share when one kernel would close them."""

    status: Status
    kernels: tuple[Kernel, ...] = ()
    reason: str = ""
    workaround: str = ""
    cause: str = ""
    #: The kernel calls that it takes, each with its work, traffic and count.
    launches: tuple[Operation, ...] = ()


@dataclass(frozen=True)
class Trial:
    """One kernel held against one operation."""

    kernel: Kernel
    attributes: Mapping[str, Any]
    violations: Sequence[Violation]

    @property
    def obstacles(self) -> list[Violation]:
        """The broken rules that padding cannot mend."""
        return [violation for violation in self.violations if violation.pad_to is None]

    @property
    def waste(self) -> float:
        """The work that padding adds, as a share of the useful work."""
        work = KINDS[self.kernel.kind].work or ("size", "rows", "width")
        padded = [v for v in self.violations if v.pad_to and v.attribute in work]
        return math.prod((v.pad_to or 0) / max(v.found, 1) for v in padded) - 1.0

    @property
    def rank(self) -> tuple[float, ...]:
        """Lower is better. Evidence only breaks ties, so a kernel that fits better is used."""
        kernel = self.kernel
        evidence = EVIDENCE.index(kernel.evidence)
        padded = bool(self.violations)
        return (len(self.obstacles), bool(kernel.made_of), padded, self.waste, evidence)

    def match(self) -> Match:
        kernel = self.kernel
        broken = self.obstacles or self.violations
        reason = f"{kernel.id} {'; '.join(violation.rule for violation in broken)}"
        if self.obstacles:
            variants = [str(v.found) for v in broken if v.attribute in _VARIANTS]
            cause = "-".join((variants or [broken[0].attribute])[0].split())
            return Match("missing", (), reason, LEAVE_ON_CPU, cause)
        if kernel.made_of:
            parts = " + ".join(kernel.made_of)
            reason = f"no single kernel; {kernel.id} chains {parts}"
            return Match("composed", (kernel,), reason, f"compose from {parts}")
        if not broken:
            return Match("native", (kernel,))
        words = KINDS[kernel.kind].words
        sizes = " and ".join(f"{words(v.attribute)} to {v.pad_to}" for v in broken)
        workaround = f"pad {sizes}"
        reason += f"; padding {sizes} {_waste_text(self.waste)}"
        return Match("padded", (kernel,), reason, workaround, "padding")


def kernel_names(kernels: Iterable[Kernel]) -> list[str]:
    return list(dict.fromkeys(kernel.id for kernel in kernels))


def _waste_text(waste: float) -> str:
    return f"adds {waste:.0%} work" if waste >= 0.01 else "adds under 1% work"
