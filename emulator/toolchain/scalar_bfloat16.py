"""Rewrites scalar bfloat16 arithmetic so that it obeys the core's rounding mode.

Constants were folded to nearest by then, as they are for the device. The host's own bfloat16
support is not used: each value becomes its 16 bits.
"""

import re

from iron_analyze.emulator.toolchain.ir import Instruction, split, typed
from iron_analyze.emulator.toolchain.prepare import NARROW

_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fneg")


def as_bits(text: str) -> str:
    text = re.sub(r"\b0xR([0-9A-F]{4})\b", r"u0x\1", text)
    return re.sub(r'(?<![%@\w."])bfloat\b', "i16", text)


def lower_bfloat16(instruction: Instruction, modes: str) -> list[str] | None:
    """The lines that replace an operation on bfloat16, or None for any other instruction."""
    result, opcode = instruction.result, instruction.opcode
    if not re.search(r"(?<![%@\w.\"])(?<!x )bfloat\b", instruction.body):
        return None
    lines: list[str] = []

    def widen(value: str) -> str:
        name = f"%iron.wide.{result[1:]}.{len(lines)}"
        lines.append(f"{name}.low = zext i16 {value} to i32")
        lines.append(f"{name}.high = shl i32 {name}.low, 16")
        lines.append(f"{name} = bitcast i32 {name}.high to float")
        return name

    def narrow(operation: str) -> None:
        name = f"%iron.narrow.{result[1:]}"
        lines.append(f"{name} = {operation}")
        lines.append(f"{name}.bits = call i32 @{NARROW}(float {name}, ptr {modes})")
        lines.append(f"{result} = trunc i32 {name}.bits to i16")

    source, _, target = instruction.body.rpartition(" to ")
    if opcode in ("fptrunc", "sitofp", "uitofp"):
        narrow(f"{'bitcast' if source.startswith('float ') else opcode} {source} to float")
    elif opcode in ("fpext", "fptosi", "fptoui"):
        wide = widen(typed(source)[1])
        lines.append(
            f"{result} = {'bitcast' if target == 'float' else opcode} float {wide} to {target}"
        )
    elif opcode in (*_ARITHMETIC, "fcmp"):
        operands = ", ".join(widen(split(operand, " ")[-1]) for operand in instruction.operands)
        if opcode == "fcmp":
            lines.append(f"{result} = fcmp {instruction.body.split()[0]} float {operands}")
        else:
            narrow(f"{opcode} float {operands}")
    elif instruction.callee.endswith(".bf16"):
        name = instruction.callee.removesuffix("bf16") + "f32"
        operands = ", ".join(
            f"float {widen(typed(operand)[1])}" if operand.startswith("bfloat") else operand
            for operand in instruction.operands
        )
        if "fpclass" in name:
            lines.append(f"{result} = call i1 @{name}({operands})")
        else:
            narrow(f"call float @{name}({operands})")
    return lines or None
