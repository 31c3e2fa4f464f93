"""What tracing a model yields: the passes that ran, and the parts that did not."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import nn
from transformers import PreTrainedModel

from iron_analyze.registry.operation import Phase
from iron_analyze.scan.trace.graph import Node, Value


@dataclass(frozen=True)
class Pass:
    """One call of the model or of a tower. `label` names the work outside any nested tower."""

    phase: Phase
    label: str
    nodes: list[Node]
    #: Each input that was made up, and in words what it stands for.
    sources: Mapping[Value, str]

    @property
    def inputs(self) -> str:
        return ", ".join(dict.fromkeys(self.sources.values()))


@dataclass(frozen=True)
class Untraced:
    """A part of the model of which nothing is known, and why."""

    path: str
    module: nn.Module
    cause: str
    phase: Phase = "prefill"
    #: The tower that it belongs to, unless it is one itself.
    label: str = ""


@dataclass
class Trace:
    model: PreTrainedModel
    seq_len: int
    passes: list[Pass] = field(default_factory=list)
    untraced: list[Untraced] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
