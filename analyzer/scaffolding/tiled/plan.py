"""The vocabulary of tiling plans.

Every design has one shape. The four cores of a column work on four jobs at a time, in steps. A
core's first input is a tile of its `own`, and its second is `shared` by the column.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from iron_analyze.scaffolding.tolerance import Tolerance

ALIGNMENT = 64
#: Making, laying out and comparing one element takes a test as long as this many multiply-adds.
ELEMENT_WORK = 64

#: A C type's name in NumPy, and its size.
TYPES: Mapping[str, tuple[str, int]] = {
    "bfloat16": ("bfloat16", 2),
    "float": ("np.float32", 4),
    "int32_t": ("np.int32", 4),
    "uint8_t": ("np.uint8", 1),
}

ROUNDED_ONCE = Tolerance(2**-8, 2**-7, 0)
SUMMED = Tolerance(0.01, 2**-6, 2**-5)

Sizes = Mapping[str, Any]


class Flow(NamedTuple):
    """Which tiles change at each step, rather than once in a job."""

    own_each_step: bool
    out_each_step: bool
    #: Whether the state comes from the host before a job, and goes back after it.
    carries_state: bool = False


HOLD = Flow(own_each_step=False, out_each_step=False)
ACCUMULATE = Flow(own_each_step=True, out_each_step=False)
SCAN = Flow(own_each_step=True, out_each_step=True, carries_state=True)
MAP = Flow(own_each_step=True, out_each_step=True)


@dataclass(frozen=True)
class Field:
    """A member of a tile. Each dimension is a size's name or a number, perhaps over a number."""

    type: str
    name: str
    dimensions: tuple[str, ...]
    remark: str

    @classmethod
    def declared(cls, text: str) -> "Field":
        """From C, such as `float sums[ROWS / 4][8] // remark`."""
        declaration, _, remark = text.partition(" // ")
        type_name, name = declaration.partition("[")[0].split()
        return cls(type_name, name, tuple(re.findall(r"\[(.+?)]", declaration)), remark)

    def bytes(self, sizes: Sizes) -> int:
        return TYPES[self.type][1] * math.prod(_length(each, sizes) for each in self.dimensions)


@dataclass(frozen=True)
class Tile:
    """A C struct. Its arrays are aligned for any vector."""

    name: str
    fields: tuple[Field, ...]

    def bytes(self, sizes: Sizes) -> int:
        end = 0
        for member in self.fields:
            end = round_up(end, ALIGNMENT if member.dimensions else 4) + member.bytes(sizes)
        return round_up(end, ALIGNMENT)


def tile(name: str, *declarations: object) -> Tile:
    """What is not text is left out, so that a member can be written `wanted and "..."`."""
    return Tile(name, tuple(map(Field.declared, sentences(*declarations))))


def sentences(*texts: object) -> tuple[str, ...]:
    return tuple(text for text in texts if isinstance(text, str) and text)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One kernel, and the tiles that it is called on."""

    name: str
    #: What one core does from its first step to its last.
    job: str
    own: Tile
    shared: Tile | None = None
    out: Tile
    state: Tile | None = None
    #: What the body has to do.
    steps: tuple[str, ...]

    @property
    def tiles(self) -> dict[str, Tile]:
        roles = {"own": self.own, "shared": self.shared, "state": self.state, "out": self.out}
        return {role: each for role, each in roles.items() if each is not None}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What operations must have in common to share one kernel's source."""

    #: Names the template that cuts operands into these tiles.
    layout: str
    formula: str
    flow: Flow
    stages: tuple[Stage, ...]
    #: The values that each tile size may take.
    choices: Mapping[str, tuple[int, ...]]
    #: Sizes that follow from the others, as Python expressions.
    derived: Mapping[str, str] = field(default_factory=dict)
    #: What the layout's template needs to know.
    traits: Mapping[str, Any] = field(default_factory=dict)
    #: Whether each result is one of the inputs, or is rounded just once from them.
    exact: bool = False
    #: Whether the body needs more than sums and products, which the shared header provides.
    needs_functions: bool = False

    @property
    def tolerance(self) -> Tolerance:
        return ROUNDED_ONCE if self.exact else SUMMED


@dataclass(frozen=True, kw_only=True)
class Use:
    """One operation, as its plan serves it."""

    plan: Plan
    #: Sizes that the operation fixes, which the kernel is compiled for.
    constants: Mapping[str, int] = field(default_factory=dict)
    #: For some tile sizes, the length to be cut: a larger tile would only hold padding.
    extents: Mapping[str, int] = field(default_factory=dict)
    #: The keyword arguments of both the operator and the reference.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: What the operands' shapes are made from.
    sizes: Sizes
    #: Sizes that fit no tile evenly, in the order in which a test may cut the model's down to them.
    small: Sizes = field(default_factory=dict)
    small_options: Mapping[str, Any] = field(default_factory=dict)
    #: About how many multiply-adds a test at these sizes costs.
    work: Callable[..., int]
    #: The attributes whose values the tests vouch for, and so the only ones that `check` may match.
    pinned: tuple[str, ...] = ()
    #: The features that the host provides, with which or without which the kernel is the same.
    optional: tuple[str, ...] = ()


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _length(dimension: str, sizes: Sizes) -> int:
    name, _, divisor = dimension.partition(" / ")
    return int(sizes.get(name, name)) // int(divisor or 1)
