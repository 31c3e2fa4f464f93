"""Reads just enough of LLVM's textual IR, as the pinned clang prints it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from iron_analyze.emulator.toolchain.clang import is_users_file

NAME = r'(?:"[^"]*"|[-\w$.]+)'
LOCAL = re.compile(rf"%{NAME}")
FUNCTION = re.compile(rf"^define ([^@\n]*)@({NAME})\(([^\n]*)\)([^\n]*)\{{\n(.*?)^\}}", re.M | re.S)
_INSTRUCTION = re.compile(rf"(?:(%{NAME}) = )?(?:(?:tail|notail|musttail) )?(\w+) ?(.*)", re.S)
_GLOBAL = re.compile(rf"^(@{NAME}) = ((?:\w+ )*?)(global|constant) (.*)$", re.M)
_FLAGS = re.compile(r"\b(?:inbounds|nuw|nsw|nusw|nneg|exact|disjoint|samesign|volatile) ")
_EXPRESSIONS = ("getelementptr", "inttoptr", "ptrtoint", "bitcast", "splat")
_SCALAR_BYTES = {"ptr": 8, "double": 8, "float": 4, "half": 2, "bfloat": 2, "x86_fp80": 16}


def split(text: str, separator: str = ",") -> list[str]:
    """Splits at separators that are outside brackets and quotes."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf'"[^"]*"|[()\[\]{{}}<>{separator}]', text):
        token = match.group()
        depth += (token in "([{<") - (token in ")]}>")
        if token == separator and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [part for part in (*parts, text[start:].strip()) if part]


def typed(operand: str) -> tuple[str, str]:
    """The type and the value of an operand, without the attributes between them."""
    words = split(operand, " ")
    is_expression = words[-1].startswith("(")
    first = next((i for i, word in enumerate(words) if word in _EXPRESSIONS), -1)
    return words[0], " ".join(words[first:]) if is_expression else words[-1]


def unescape(text: str) -> str:
    raw = re.sub(
        rb"\\(\\|\w\w)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode()
    )
    return raw.decode(errors="replace")


@dataclass
class Instruction:
    result: str
    opcode: str
    body: str
    """What follows the opcode, without metadata or the flags that let an optimiser assume."""
    metadata: str

    @classmethod
    def parse(cls, line: str) -> "Instruction":
        text, _, metadata = line.strip().partition(", !")
        match = _INSTRUCTION.match(_FLAGS.sub("", re.sub(r" #\d+$", "", text)))
        assert match, line
        return cls(match[1] or "", match[2], match[3], f"!{metadata}")

    def __str__(self) -> str:
        return f"{self.result} = {self.opcode} {self.body}".removeprefix(" = ")

    @property
    def location(self) -> str:
        match = re.search(r"!dbg (!\d+)", self.metadata)
        return match[1] if match else ""

    @cached_property
    def callee(self) -> str:
        """The name of the function called, which is empty for anything but a direct call."""
        match = self.opcode == "call" and re.search(rf" ([@%]{NAME})\(", self.body)
        return match[1][1:].strip('"') if match and match[1][0] == "@" else ""

    @cached_property
    def operands(self) -> list[str]:
        if self.callee:
            return split(re.split(rf"@{NAME}\(", self.body, maxsplit=1)[1].rpartition(")")[0])
        return split(self.body)

    @cached_property
    def inputs(self) -> list[str]:
        return LOCAL.findall(self.body)

    @property
    def first_type(self) -> str:
        return split(self.operands[0], " ")[self.opcode in ("icmp", "fcmp")]

    @property
    def incoming(self) -> list[tuple[str, str]]:
        """The values of a phi, each with the label that it comes from."""
        pairs = (split(split(operand, " ")[-1][1:-1]) for operand in self.operands)
        return [(value, label) for value, label in pairs]


@dataclass
class Block:
    label: str
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def successors(self) -> list[str]:
        return re.findall(rf"label (%{NAME})", self.instructions[-1].body)


@dataclass
class Function:
    name: str
    parameters: list[tuple[str, str]]
    unshared: set[str]
    """The parameters that are declared `restrict`."""
    blocks: list[Block]

    def __iter__(self) -> Iterator[Instruction]:
        return (instruction for block in self.blocks for instruction in block.instructions)


@dataclass(frozen=True)
class Variable:
    """A global, or an array on the stack."""

    name: str
    type: str
    size: int
    alignment: int
    constant: bool = False
    initial: str = ""


class Module:
    def __init__(self, text: str) -> None:
        self.text = text
        self.types = dict(re.findall(rf"^(%{NAME}) = type (.*)$", text, re.M))
        self.metadata = dict(re.findall(r"^(!\d+) = (.*)$", text, re.M))

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {
            name: Function(
                name,
                [typed(item) for item in split(parameters)],
                {typed(item)[1] for item in split(parameters) if " noalias " in item},
                _blocks(body),
            )
            for _, name, parameters, _, body in FUNCTION.findall(self.text)
        }

    @cached_property
    def globals(self) -> dict[str, Variable]:
        """Every global. One that is only declared has no initial value."""
        variables = {}
        for name, linkage, kind, rest in _GLOBAL.findall(self.text):
            type_, *initial = split(split(rest)[0], " ")
            size, natural = (0, 1) if "extern" in linkage else self.layout(type_)
            stated = re.search(r", align (\d+)(?:, !dbg !\d+)*$", rest)
            alignment = int(stated[1]) if stated else natural
            variables[name] = Variable(
                name, type_, size, alignment, kind == "constant", " ".join(initial)
            )
        return variables

    def layout(self, type_: str) -> tuple[int, int]:
        """The size and the alignment of a type, in bytes."""
        type_ = self.types.get(type_, type_)
        if sequence := re.fullmatch(r"([\[<])(\d+) x (.*).", type_):
            size, alignment = self.layout(sequence[3])
            size *= int(sequence[2])
            return size, alignment if sequence[1] == "[" else size
        if type_[0] not in "<{":
            size = _SCALAR_BYTES.get(type_) or -(-int(type_[1:]) // 8)
            return size, size
        packed = type_[0] == "<"
        end, widest = 0, 1
        for member in split(type_[1 + packed : -1 - packed]):
            size, alignment = self.layout(member)
            alignment = 1 if packed else alignment
            end, widest = end + -end % alignment + size, max(widest, alignment)
        return end + -end % widest, widest

    def field(self, node: str, name: str) -> str:
        """One field of a metadata node, or an empty string."""
        match = re.search(rf'[( ]{name}: ("[^"]*"|[^,)]*)', self.metadata.get(node, ""))
        return unescape(match[1].strip('"')) if match else ""

    def file(self, location: str) -> str:
        return self.field(self.field(self.field(location, "scope"), "file"), "filename")

    def place(self, location: str) -> str:
        """The innermost line of the user's own code that an instruction came from."""
        while location:
            file, line = self.file(location), self.field(location, "line")
            if is_users_file(file) and line != "0":
                return f"{PurePath(file).name}:{line}: "
            location = self.field(location, "inlinedAt")
        return ""


def _blocks(body: str) -> list[Block]:
    blocks: list[Block] = []
    # Only a switch spans lines.
    for line in re.sub(r"\n(?:    |  (?=\]))", " ", re.sub(r"\n +#dbg_.*", "", body)).splitlines():
        if label := re.match(rf"({NAME}):", line):
            blocks.append(Block(f"%{label[1]}"))
        elif line:
            blocks[-1].instructions.append(Instruction.parse(line))
    return blocks
