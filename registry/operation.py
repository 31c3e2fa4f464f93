"""The description of an operation: what a scan finds and what a kernel is matched against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Phase = Literal["prefill", "decode"]
Placement = Literal["npu", "host", "unknown"]


@dataclass(frozen=True)
class Tensor:
    """The shape and element type of one operand."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Operation:
    """One distinct piece of work in one pass. `flops` and `bytes` are per call."""

    kind: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    flops: int = 0
    bytes: int = 0
    phase: Phase = "prefill"
    tower: str = ""
    layer: str = ""
    path: str = ""
    count: int = 1
    #: Only "npu" work is matched. `remark` says why work is the host's or unknown.
    placement: Placement = "npu"
    remark: str = ""
