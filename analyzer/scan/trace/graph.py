"""The record of a trace: calls on values, and the modules that made them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

import torch


class Origin(IntEnum):
    """What a value depends on. A result has the highest origin among its inputs."""

    KNOWN = 0
    WEIGHT = 1
    ACTIVATION = 2


class Mark(IntFlag):
    """Ancestry of a known value, which its results inherit."""

    NONE = 0
    TOKENS = 1
    POSITIONS = 2
    ANGLES = 4


class Layout(NamedTuple):
    """Where the elements of a tensor lie in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """The element count without broadcast repeats."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)


@dataclass(eq=False, slots=True)
class Value:
    """The content of one storage between two writes."""

    layout: Layout
    dtype: torch.dtype
    origin: Origin
    node: "Node | None" = field(default=None, repr=False)
    marks: Mark = Mark.NONE
    users: list["Node"] = field(default_factory=list, repr=False)
    #: The path of a parameter or a stored buffer.
    name: str = ""
    #: The storage's elements, once they are given or have been worked out.
    data: torch.Tensor | None = None
    #: For a mask, what transformers declared: ("window" or "chunk", length).
    span: tuple[str, int] | None = None


class Use(NamedTuple):
    """A view of a value. Views are not recorded as calls; they only change the layout."""

    value: Value
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def origin(self) -> Origin:
        return self.value.origin

    @property
    def node(self) -> "Node | None":
        return self.value.node


@dataclass(eq=False, slots=True)
class Call:
    """One call of a module."""

    module: torch.nn.Module = field(repr=False)
    path: str
    parent: "Call | None"
    #: Paths of sibling blocks that were skipped because they would have made the same calls.
    twins: list[str] = field(default_factory=list)

    def lineage(self) -> Iterator["Call"]:
        """This call, then each one that encloses it."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent

    def paths(self) -> list[str]:
        """Every module path that this call stands for."""
        paths = [self.path]
        for call in self.lineage():
            paths += [twin + path[len(call.path) :] for twin in call.twins for path in paths]
        return paths


@dataclass(eq=False, slots=True)
class Node:
    """One computing call. In `args` and `kwargs`, a `Use` stands for each tensor."""

    name: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Use]
    call: Call | None
    #: The position among all calls of the trace.
    index: int
    outputs: list[Value] = field(default_factory=list)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def origin(self) -> Origin:
        return max((value.origin for value in self.outputs), default=Origin.ACTIVATION)

    def argument(self, name: str, default: Any = None) -> Any:
        """An argument by its name in the ATen schema."""
        if name in self.kwargs or self.function is None:
            return self.kwargs.get(name, default)
        for position, parameter in enumerate(self.function._schema.arguments):
            if parameter.name == name:
                if position < len(self.args):
                    return self.args[position]
                return default if parameter.default_value is None else parameter.default_value
        return default


def whole(value: Value) -> Use:
    return Use(value, value.layout)


def map_nested(function: Any, item: Any, kind: type) -> Any:
    """`item` with `function` applied to each `kind` in it, through lists and tuples."""
    if isinstance(item, kind):
        return function(item)
    if type(item) is list or type(item) is tuple:
        return tuple([map_nested(function, inner, kind) for inner in item])
    return item
