"""Recognises the instructions that touch memory."""

import re
from typing import NamedTuple

from iron_analyze.emulator.toolchain.bounds import WIDEST_ALIGNMENT
from iron_analyze.emulator.toolchain.ir import Instruction, Module, typed


class Access(NamedTuple):
    writes: bool
    pointer: str
    length: str
    """In bytes: a number, or the name of an i64."""
    alignment: int


def accesses(module: Module, instruction: Instruction) -> list[Access]:
    if instruction.opcode in ("load", "store"):
        length = str(module.layout(instruction.first_type)[0])
        pointer, alignment = instruction.operands[1:3]
        return [
            Access(instruction.opcode == "store", typed(pointer)[1], length, _alignment(alignment))
        ]
    if instruction.callee.startswith(("llvm.memcpy", "llvm.memmove", "llvm.memset")):
        destination, source, length = instruction.operands[:3]
        return [
            Access(operand is destination, typed(operand)[1], typed(length)[1], _alignment(operand))
            for operand in (source, destination)
            if operand.startswith("ptr ")
        ]
    return []


def _alignment(text: str) -> int:
    stated = re.search(r"\balign (\d+)", text)
    return min(int(stated[1]), WIDEST_ALIGNMENT) if stated else 1
