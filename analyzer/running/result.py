"""What `run` found."""

from dataclasses import asdict, dataclass
from typing import Any

from iron_analyze.estimating.times import two_digits

#: Below this cosine at any step, the two models have diverged.
LEAST_COSINE = 0.999


@dataclass(frozen=True)
class Executed:
    """The calls of one kind at one module path: on `kernel`, or with none on the CPU."""

    kind: str
    path: str
    kernel: str | None
    #: Why they ran on the CPU.
    reason: str
    calls: int
    flops: int


@dataclass(frozen=True)
class Divergence:
    """An operator's distance from the CPU's result for the same inputs."""

    kind: str
    path: str
    kernel: str | None
    relative_error: float
    #: Whether it is the first that is wrong. If none is, it is only the farthest.
    is_fault: bool
    #: If none is wrong, the lowest cosine that transformers itself reaches in bfloat16.
    bfloat16_cosine: float | None = None


@dataclass(frozen=True)
class Run:
    model: str
    device: str
    #: "emulated" or "hardware".
    evidence: str
    random_weights: bool
    parameters: int
    text: str
    #: For a model with no head, the mean of its last hidden state.
    embedding: list[float] | None
    #: Generated tokens, or positions of the output.
    steps: int
    #: The lowest over the steps, against transformers in float32.
    cosine: float
    top1_agreement: float
    npu_flops_share: float
    #: Only the emulator counts launches and models their time.
    launches: int | None
    modelled_s: float | None
    operations: tuple[Executed, ...]
    divergence: Divergence | None
    #: Where the run did less than it was asked to.
    notes: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        return self.cosine >= LEAST_COSINE and self.divergence is None

    def to_dict(self) -> dict[str, Any]:
        """What `run --json` prints."""
        modelled = self.modelled_s and two_digits(self.modelled_s)
        return {"schema": 1, **asdict(self), "modelled_s": modelled, "agrees": self.agrees}
