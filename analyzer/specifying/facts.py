"""What only a model's code can tell about a target. It is plain data, so that it can be cached."""

from dataclasses import asdict, dataclass, field
from typing import Any

from iron_analyze.lifting.remembering import remembered
from iron_analyze.specifying.target import Target


@dataclass(frozen=True)
class Operand:
    name: str
    #: "input", "weight", "table", "state" or "output".
    role: str
    shape: list[int]
    dtype: str
    #: The parameter that a weight is, or is prepared from.
    parameter: str = ""


@dataclass(frozen=True)
class Excerpt:
    """One function, without the branches that the config rules out."""

    name: str
    code: str
    file: str
    line: int
    project: str
    licence: str
    copyright: str


@dataclass(frozen=True)
class Setting:
    key: str
    value: Any
    #: False if the config leaves it to a default.
    stated: bool


@dataclass(frozen=True)
class HubKernel:
    #: What transformers calls the part that it replaces.
    name: str
    repositories: list[str]


@dataclass(frozen=True)
class Facts:
    #: By phase.
    operands: dict[str, list[Operand]] = field(default_factory=dict)
    excerpts: list[Excerpt] = field(default_factory=list)
    #: The statements that make the operation's calls, where the layer also does other things.
    statements: list[str] = field(default_factory=list)
    #: The operation's ATen calls, for one whose attributes do not define it.
    calls: list[str] = field(default_factory=list)
    config: list[Setting] = field(default_factory=list)
    hub_kernels: list[HubKernel] = field(default_factory=list)


def facts_of(target: Target) -> Facts:
    found = remembered("facts", target, lambda: asdict(_gather(target)))
    return Facts(
        {phase: [Operand(**each) for each in rows] for phase, rows in found["operands"].items()},
        [Excerpt(**each) for each in found["excerpts"]],
        found["statements"],
        found["calls"],
        [Setting(**each) for each in found["config"]],
        [HubKernel(**each) for each in found["hub_kernels"]],
    )


def _gather(target: Target) -> Facts:
    if target.report.scan == "source":
        from iron_analyze.specifying.from_source import gather
    else:
        from iron_analyze.specifying.from_trace import gather
    return gather(target)
