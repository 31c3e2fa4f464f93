"""The outcome of an operator's tests."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Outcome = Literal["passed", "failed", "skipped"]
Evidence = Literal["emulated", "hardware"]


@dataclass(frozen=True)
class TestResult:
    """`launches` holds each Launch as a dictionary, and is empty on hardware."""

    name: str
    outcome: Outcome
    message: str = ""
    relative_l2_error: float | None = None
    launches: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class OperatorResult:
    folder: str
    device: str
    evidence: Evidence
    keyword: str | None
    """The -k expression, if only some of the tests were asked for."""
    tests: list[TestResult]

    def count(self, outcome: Outcome) -> int:
        return sum(test.outcome == outcome for test in self.tests)

    @property
    def passed(self) -> bool:
        """Skipped tests prove nothing, so at least one must have passed."""
        return self.count("passed") > 0 and self.count("failed") == 0

    @property
    def launched_nothing(self) -> bool:
        """Launches on hardware are not seen, so only an emulated run can tell."""
        return self.evidence == "emulated" and not any(test.launches for test in self.tests)

    @property
    def passed_in_full(self) -> bool:
        """Whether the run is evidence for the operator: all of its tests, and its design ran."""
        return self.passed and self.keyword is None and not self.launched_nothing

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, "passed": self.passed, **asdict(self)}
