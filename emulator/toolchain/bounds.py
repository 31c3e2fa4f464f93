"""Traces each pointer of a kernel to the buffer that it was derived from.

An access is checked against that buffer alone, so running into a neighbour is caught too.
"""

import re
from typing import NamedTuple

from iron_analyze.emulator.toolchain.ir import NAME, Function, Instruction, Module, Variable, typed

WIDEST_ALIGNMENT = 64
READ_ONLY = 0x80
OWNER_SHIFT = 8


class Bounds(NamedTuple):
    """Three i64 operands. The tag holds the owner's number above its flags: READ_ONLY, and the
    owner's alignment where that is less than any access may need."""

    start: str
    size: str
    tag: str


class Owner(NamedTuple):
    """A buffer, as fault messages name it."""

    name: str
    argument: int | None = None


_NOWHERE = Bounds("0", "0", "0")


class Provenance:
    def __init__(self, module: Module, function: Function) -> None:
        self.owners = [Owner("no buffer")]
        self.locals = [_local(module, item) for item in function if item.opcode == "alloca"]
        self._definitions = {item.result: item for item in function if item.result}
        self._known: dict[str, Bounds] = {}
        for index, (type_, name) in enumerate(function.parameters):
            if type_ == "ptr":
                owner = Owner(f"argument {index + 1} ({name[1:].removesuffix('.coerce')})", index)
                self._add(name, owner, f"%iron.argument.{index}", f"%iron.size.{index}", 0)
        self.arguments = set(self._known)
        for variable in (*self.locals, *module.globals.values()):
            if variable.size and not variable.name.startswith("@llvm."):
                self._add_variable(variable)

    def of(self, pointer: str) -> Bounds:
        sources = self.sources(pointer)
        if len(sources) != 1:
            return self._shadow(self.base(pointer)) if sources else _NOWHERE
        (source,) = sources
        return self._known.get(source) or self._shadow(source)

    def sources(self, pointer: str) -> set[str]:
        """The arguments, variables and loaded pointers that a pointer may be derived from."""
        return self._sources(pointer, set())

    def track(self, instruction: Instruction) -> list[str]:
        """The lines that follow an instruction, to work out the bounds of its result."""
        name = instruction.result
        if instruction.opcode == "alloca":
            return [f"{self._known[name].start} = ptrtoint ptr {name} to i64"]
        if not _yields_pointer(instruction) or self.of(name) != self._shadow(name):
            return []
        shadow = self._shadow(name)
        if instruction.opcode == "phi":
            incoming = [(self.of(value), label) for value, label in instruction.incoming]
            return [
                f"{part} = phi i64 "
                + ", ".join(f"[ {bounds[i]}, {label} ]" for bounds, label in incoming)
                for i, part in enumerate(shadow)
            ]
        if instruction.opcode == "select":
            condition, first, second = (typed(operand)[1] for operand in instruction.operands)
            return _select(shadow, condition, self.of(first), self.of(second))
        return self._search(name)

    def _search(self, pointer: str) -> list[str]:
        """Looks a pointer up by its address, after it has been through memory or an integer."""
        stem = f"%iron.search.{pointer[1:]}"
        lines = [f"{stem} = ptrtoint ptr {pointer} to i64"]
        found = _NOWHERE
        # A pointer just past one buffer counts as its own, unless it is inside another.
        candidates = [(test, bounds) for test in ("ule", "ult") for bounds in self._known.values()]
        for number, (test, bounds) in enumerate(candidates):
            step = f"{stem}.{number}"
            lines.append(f"{step}.offset = sub i64 {stem}, {bounds.start}")
            lines.append(f"{step}.inside = icmp {test} i64 {step}.offset, {bounds.size}")
            lines += _select(self._shadow(step), f"{step}.inside", bounds, found)
            found = self._shadow(step)
        return lines + _select(self._shadow(pointer), "true", found, found)

    def _add_variable(self, variable: Variable) -> None:
        is_local = variable.name[0] == "%"
        start = (
            f"%iron.start.{variable.name[1:]}"
            if is_local
            else f"ptrtoint (ptr {variable.name} to i64)"
        )
        flags = variable.alignment % WIDEST_ALIGNMENT | READ_ONLY * variable.constant
        self._add(
            variable.name,
            Owner(f"the array {_source_name(variable.name)}"),
            start,
            str(variable.size),
            flags,
        )

    def _add(self, name: str, owner: Owner, start: str, size: str, flags: int) -> None:
        self._known[name] = Bounds(start, size, str(len(self.owners) << OWNER_SHIFT | flags))
        self.owners.append(owner)

    def base(self, pointer: str) -> str:
        while (definition := self._definitions.get(pointer)) and definition.opcode in (
            "getelementptr",
            "freeze",
        ):
            pointer = typed(definition.operands[definition.opcode == "getelementptr"])[1]
        within_global = re.search(rf"@{NAME}", pointer)
        return within_global[0] if within_global else pointer

    def _sources(self, pointer: str, seen: set[str]) -> set[str]:
        base = self.base(pointer)
        definition = self._definitions.get(base)
        if base in seen or not (definition or base in self._known):
            return set()
        seen.add(base)
        if definition and definition.opcode == "phi":
            choices = [value for value, _ in definition.incoming]
        elif definition and definition.opcode == "select":
            choices = [typed(operand)[1] for operand in definition.operands[1:]]
        else:
            return {base}
        return {source for choice in choices for source in self._sources(choice, seen)}

    @staticmethod
    def _shadow(pointer: str) -> Bounds:
        return Bounds(*(f"%iron.{part}.of.{pointer[1:]}" for part in Bounds._fields))


def _yields_pointer(instruction: Instruction) -> bool:
    if instruction.opcode == "select":
        return instruction.operands[1].startswith("ptr ")
    if instruction.opcode in ("phi", "load"):
        return instruction.first_type == "ptr"
    return instruction.opcode == "inttoptr" or instruction.callee.startswith("llvm.ptrmask")


def _select(result: Bounds, condition: str, first: Bounds, second: Bounds) -> list[str]:
    return [
        f"{part} = select i1 {condition}, i64 {a}, i64 {b}"
        for part, a, b in zip(result, first, second, strict=True)
    ]


def _local(module: Module, alloca: Instruction) -> Variable:
    type_ = alloca.operands[0]
    return Variable(
        alloca.result, type_, module.layout(type_)[0], int(alloca.operands[-1].split()[1])
    )


def _source_name(name: str) -> str:
    """The variable's name as the user wrote it."""
    name = name[1:].strip('"')
    if name.startswith("__const."):
        return name.split(".")[2]
    position, last = 0, name.split(".")[0]
    while name.startswith("_Z") and (length := re.compile(r"\d+").search(name, position)):
        position = length.end() + int(length[0])
        last = name[length.end() : position] or last
    return last
