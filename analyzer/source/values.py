"""What a name can stand for while source is read. Plain data stands for itself."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import libcst as cst


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that only running the code would give."""

    description: str


UNKNOWN = Opaque("unknown")
TENSOR = Opaque("tensor")
#: The absence of an attribute or a name.
MISSING = Opaque("missing")


@dataclass(frozen=True)
class External:
    """Something that is imported or built in, known only by its dotted name."""

    dotted: str

    @property
    def name(self) -> str:
        return self.dotted.rpartition(".")[2]

    @property
    def package(self) -> str:
        return self.dotted.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Either:
    """One of several values, after a branch that the config does not decide."""

    options: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Method:
    """A method of plain data, of a tensor, or one that an object has from an external base."""

    receiver: Any
    name: str


@dataclass(frozen=True, eq=False)
class SourceFile:
    """One Python file. Relative imports start from `package`."""

    label: str
    package: str
    text: str
    shipped: bool


@dataclass(eq=False)
class Scope:
    """The names of a file, a class body or one call."""

    file: SourceFile
    parent: "Scope | None" = None
    #: How many undecided branches were open when it began.
    doubt: int = 0
    names: dict[str, Any] = field(default_factory=dict)
    star_imports: list[str] = field(default_factory=list)
    returned: list[Any] = field(default_factory=list)
    function: "Function | None" = None

    def child(self, doubt: int, function: "Function | None" = None) -> "Scope":
        return Scope(self.file, self, doubt, function=function or self.function)


@dataclass(frozen=True, eq=False)
class Function:
    node: cst.FunctionDef | cst.Lambda
    scope: Scope
    decorators: frozenset[str] = frozenset()
    owner: "Class | None" = None
    #: The object or class that it is bound to.
    receiver: Any = None


@dataclass(eq=False)
class Class:
    """A class whose source is at hand. Its body is read when a member is first needed."""

    node: cst.ClassDef
    scope: Scope
    bases: list["Class | External"]
    members: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.node.name.value

    @cached_property
    def lineage(self) -> list["Class | External"]:
        """Itself and its ancestors, each after all the classes that derive from it."""
        found: list[Class | External] = [self]
        for base in self.bases:
            found += base.lineage if isinstance(base, Class) else [base]
        return list(dict.fromkeys(reversed(found)))[::-1]


@dataclass(eq=False)
class Instance:
    """A layer, a config or another object that a constructor makes."""

    cls: Class | External
    #: How many undecided branches were open when it was made.
    doubt: int
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The members of a ModuleList, Sequential or ModuleDict.
    items: list[Any] | dict[Any, Any] | None = None

    @property
    def lineage(self) -> list[Class | External]:
        return self.cls.lineage if isinstance(self.cls, Class) else [self.cls]

    @cached_property
    def external_bases(self) -> list[External]:
        return [base for base in self.lineage if isinstance(base, External)]

    @cached_property
    def is_config(self) -> bool:
        return any(base.name.lower() == "pretrainedconfig" for base in self.external_bases)


@dataclass(frozen=True, eq=False)
class Super:
    """What `super()` gives in a method of `owner`."""

    receiver: Any
    owner: Class


_MAX_OPTIONS = 16


def options_of(value: Any) -> tuple[Any, ...]:
    return value.options if isinstance(value, Either) else (value,)


def merge(*values: Any) -> Any:
    """The value of a name that may hold any of `values`."""
    distinct = {identity(option): option for value in values for option in options_of(value)}
    options = tuple(distinct.values())
    if len(options) == 1:
        return options[0]
    if TENSOR in options:
        return TENSOR
    builds_layers = any(isinstance(o, Instance | Class | Function | External) for o in options)
    return Either(options[:_MAX_OPTIONS]) if builds_layers else UNKNOWN


def identity(value: Any) -> Any:
    """A key that is equal for equal scalars, and otherwise only for the same object."""
    is_scalar = value is None or isinstance(value, int | float | str | External)
    return (type(value), value) if is_scalar else id(value)


def truth(value: Any) -> bool | None:
    """Whether `if value:` is taken; None if that cannot be told."""
    if isinstance(value, Opaque | External | Method):
        return None
    if isinstance(value, Either):
        answers = {truth(option) for option in value.options}
        return answers.pop() if len(answers) == 1 else None
    return bool(value)
