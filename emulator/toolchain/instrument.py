"""Turns an optimised kernel into a host function that checks and counts what it does.

The result is `int kernel(arguments, state, modes, report)`, as steps.cc calls it. A check that
fails fills in the report and returns 1, so that no fault needs a signal or a jump.
"""

import itertools
import re
from collections.abc import Sequence

from iron_analyze.emulator.toolchain.accesses import Access, accesses
from iron_analyze.emulator.toolchain.bounds import READ_ONLY, Provenance
from iron_analyze.emulator.toolchain.faults import REWRITES, Report, Site
from iron_analyze.emulator.toolchain.ir import NAME, Block, Function, Instruction, Module, typed
from iron_analyze.emulator.toolchain.prepare import REQUIRE, WORK
from iron_analyze.emulator.toolchain.scalar_bfloat16 import lower_bfloat16
from iron_analyze.emulator.toolchain.statics import Statics
from iron_analyze.emulator.toolchain.work import Profile

INSTRUCTION_LIMIT = 1 << 30
"""A call that runs more instructions than this is taken to be spinning."""
_MODES = "%iron.modes"
_HINTS_ONLY = ("llvm.lifetime", "llvm.experimental.noalias", "llvm.invariant")
_UNDEFINED = "reaches undefined behaviour, such as a null pointer, an unset variable or a trap"


class InstrumentedKernel:
    def __init__(
        self,
        module: Module,
        function: Function,
        messages: Sequence[str],
        statics: Statics,
        profile: Profile,
        first_counter: int,
    ) -> None:
        self.provenance = Provenance(module, function)
        self.sites: list[Site] = []
        self._module, self._function, self._messages = module, function, messages
        self._statics, self._profile, self._first_counter = statics, profile, first_counter
        self._numbers = itertools.count()
        self._lines: list[str] = []
        self._failures: list[str] = []
        self._label = ""
        self._mode_pointers = {item.result for item in function if item.callee == "iron_modes"}

    def emit(self, name: str) -> str:
        self._enter()
        last_labels = {}
        for index, block in enumerate(self._function.blocks):
            self._emit_block(index, block)
            last_labels[block.label] = self._label

        def from_last_part(match: re.Match[str]) -> str:
            return f", {last_labels[match[1]]} ]"

        # Checks split blocks, and a phi names the part that ends its predecessor.
        lines = [
            re.sub(rf", (%{NAME}) \]", from_last_part, line) if " = phi " in line else line
            for line in self._lines
        ]
        header = (
            f"define i32 @{name}(ptr %iron.arguments, ptr %iron.state, "
            f"ptr noalias {_MODES}, ptr %iron.report) nounwind {{"
        )
        return "\n".join([header, *lines, *self._failures, "}"])

    def _value(self, operation: str) -> str:
        name = f"%iron.{next(self._numbers)}"
        self._lines.append(f"{name} = {operation}")
        return name

    def _enter(self) -> None:
        self._lines += [
            "iron.entry:",
            "%iron.budget = alloca i64",
            f"store i64 {INSTRUCTION_LIMIT}, ptr %iron.budget",
        ]
        for instruction in self._function:
            if instruction.opcode == "alloca":
                self._lines += [str(instruction), *self.provenance.track(instruction)]
        for variable in self.provenance.locals:
            self._lines.append(
                "call void @llvm.memset.inline.p0.i64"
                f"(ptr {variable.name}, i8 -1, i64 {variable.size}, i1 false)"
            )
        for index, (type_, name) in enumerate(self._function.parameters):
            value = self._value(f"getelementptr i64, ptr %iron.arguments, i64 {2 * index}")
            size = self._value(f"getelementptr i64, ptr {value}, i64 1")
            self._lines += [
                f"{name} = load {type_}, ptr {value}",
                f"%iron.argument.{index} = load i64, ptr {value}",
                f"%iron.size.{index} = load i64, ptr {size}",
            ]
        self._lines += [
            *self._statics.restore("%iron.state"),
            f"br label {self._function.blocks[0].label}",
        ]

    def _emit_block(self, index: int, block: Block) -> None:
        self._label = block.label
        self._lines.append(f"{block.label[1:]}:")
        phis = [item for item in block.instructions if item.opcode == "phi"]
        for phi in phis:
            self._lines += [str(phi), *self.provenance.track(phi)]
        self._count(index, "1")
        if block.label in self._profile.repeated:
            self._spend(block)
        for instruction in block.instructions[len(phis) :]:
            if instruction.opcode != "alloca":
                self._check(instruction)
                self._lines += [*self._translate(instruction), *self.provenance.track(instruction)]

    def _count(self, index: int, amount: str) -> None:
        counter = self._value(
            f"getelementptr i64, ptr %iron.state, i64 {self._first_counter + index}"
        )
        total = self._value(f"add i64 {self._value(f'load i64, ptr {counter}')}, {amount}")
        self._lines.append(f"store i64 {total}, ptr {counter}")

    def _spend(self, block: Block) -> None:
        left = self._value(
            f"sub i64 {self._value('load i64, ptr %iron.budget')}, {len(block.instructions)}"
        )
        self._lines.append(f"store i64 {left}, ptr %iron.budget")
        spinning = (
            f"does not finish: it is still in this loop after {INSTRUCTION_LIMIT:,} instructions"
        )
        self._stop_if(self._value(f"icmp slt i64 {left}, 0"), block.instructions[-1], spinning)

    def _translate(self, instruction: Instruction) -> list[str]:
        result, callee = instruction.result, instruction.callee
        if callee.startswith(WORK):
            type_, value = typed(instruction.operands[0])
            return [f"{result} = bitcast {type_} {value} to {type_}"]
        if callee == "iron_modes":
            return [f"{result} = bitcast ptr {_MODES} to ptr"]
        if callee.startswith((*_HINTS_ONLY, REQUIRE, "llvm.assume", "llvm.trap", "llvm.debugtrap")):
            return []
        if instruction.opcode == "ret":
            return [*self._statics.save("%iron.state"), "ret i32 0"]
        if accesses(self._module, instruction):
            return [_without_assumptions(instruction)]
        return lower_bfloat16(instruction, _MODES) or [str(instruction)]

    def _check(self, instruction: Instruction) -> None:
        for access in accesses(self._module, instruction):
            if self.provenance.base(access.pointer) not in self._mode_pointers:
                self._check_access(instruction, access)
            if not access.length.isdigit():
                self._count(len(self._function.blocks), access.length)
        if instruction.callee == REQUIRE:
            holds, message, found = (typed(operand)[1] for operand in instruction.operands)
            if holds != "1":
                failed, number = (
                    self._value(f"icmp eq i32 {holds}, 0"),
                    self._value(f"zext i32 {found} to i64"),
                )
                self._stop_if(failed, instruction, self._messages[int(message)], number)
        elif instruction.callee == "llvm.assume":
            failed = self._value(f"xor i1 {typed(instruction.operands[0])[1]}, true")
            self._stop_if(failed, instruction, "assumes something that is not true")
        elif instruction.opcode == "unreachable" or instruction.callee == "llvm.debugtrap":
            self._stop_if("true", instruction, _UNDEFINED)
        elif (
            instruction.opcode in ("sdiv", "udiv", "srem", "urem")
            and instruction.first_type[0] == "i"
        ):
            self._check_division(instruction)

    def _check_division(self, instruction: Instruction) -> None:
        (type_, dividend), divisor = typed(instruction.operands[0]), instruction.operands[1]
        self._stop_if(self._value(f"icmp eq {type_} {divisor}, 0"), instruction, "divides by zero")
        if instruction.opcode[0] == "s":
            smallest = self._value(f"icmp eq {type_} {dividend}, {-(1 << int(type_[1:]) - 1)}")
            overflows = self._value(
                f"and i1 {smallest}, {self._value(f'icmp eq {type_} {divisor}, -1')}"
            )
            self._stop_if(overflows, instruction, "overflows a signed division")

    def _check_access(self, instruction: Instruction, access: Access) -> None:
        start, size, tag = self.provenance.of(access.pointer)
        address = self._value(f"ptrtoint ptr {access.pointer} to i64")
        offset = self._value(f"sub i64 {address}, {start}")
        last = self._value(f"sub i64 {size}, {access.length}")
        forbidden = self._value(
            f"and i64 {tag}, {access.alignment - 1 | READ_ONLY * access.writes}"
        )
        misaligned = self._value(f"and i64 {address}, {access.alignment - 1}")
        failed = self._value(f"icmp ugt i64 {offset}, {last}")
        for problem in (
            f"icmp ult i64 {size}, {access.length}",
            f"icmp ne i64 {self._value(f'or i64 {forbidden}, {misaligned}')}, 0",
        ):
            failed = self._value(f"or i1 {failed}, {self._value(problem)}")
        verb = "writes" if access.writes else "reads"
        scope = self._module.field(instruction.location, "scope")
        if self._module.field(scope, "name") == "rewrite_window":
            verb = REWRITES
        self._stop_if(
            failed,
            instruction,
            verb,
            address,
            access.length,
            start,
            size,
            tag,
            alignment=access.alignment,
        )

    def _place(self, instruction: Instruction) -> str:
        """An instruction that was hoisted has no line, and takes that of one that needs it."""
        place, needing = self._module.place(instruction.location), {instruction.result}
        for later in self._function:
            if place:
                break
            if needing.intersection(later.inputs):
                place = self._module.place(later.location)
                needing.add(later.result)
        return place

    def _stop_if(
        self, failed: str, instruction: Instruction, what: str, *details: str, alignment: int = 0
    ) -> None:
        site = len(self.sites)
        self.sites.append(Site(self._place(instruction), what, alignment))
        self._label = f"%iron.passed.{site}"
        self._lines += [
            f"br i1 {failed}, label %iron.failed.{site}, label {self._label}",
            f"{self._label[1:]}:",
        ]
        fields = itertools.islice(
            itertools.chain([site], details, itertools.repeat(0)), len(Report._fields)
        )
        values = ", ".join(f"i64 {field}" for field in fields)
        self._failures += [
            f"iron.failed.{site}:",
            f"call void @iron.report(ptr %iron.report, {values})",
            "ret i32 1",
        ]


def support_functions() -> str:
    """The functions that instrumented kernels call."""
    fields = Report._fields
    stores = "\n".join(
        f"%at.{field} = getelementptr i64, ptr %report, i64 {index}\n"
        f"store i64 %{field}, ptr %at.{field}"
        for index, field in enumerate(fields)
    )
    parameters = ", ".join(f"i64 %{field}" for field in fields)
    return f"""
define internal void @iron.report(ptr %report, {parameters}) cold noinline {{
{stores}
ret void
}}
define internal void @iron.memmove(ptr %to, ptr %from, i64 %length, i1 %volatile) {{
entry:
  %forwards = icmp ult ptr %to, %from
  br label %test
test:
  %done = phi i64 [ 0, %entry ], [ %next, %move ]
  %finished = icmp eq i64 %done, %length
  br i1 %finished, label %exit, label %move
move:
  %next = add i64 %done, 1
  %from.end = sub i64 %length, %next
  %index = select i1 %forwards, i64 %done, i64 %from.end
  %source = getelementptr i8, ptr %from, i64 %index
  %destination = getelementptr i8, ptr %to, i64 %index
  %byte = load i8, ptr %source
  store i8 %byte, ptr %destination
  br label %test
exit:
  ret void
}}"""


def _without_assumptions(access: Instruction) -> str:
    """The access with nothing from which the optimiser could conclude that its check passes."""
    if access.opcode != "call":
        return re.sub(r"align \d+$", "align 1", str(access))
    operands = ", ".join(" ".join(typed(operand)) for operand in access.operands)
    operation, *types = access.callee.replace(".inline", "").split(".")[1:]
    name = (
        "iron.memmove" if operation == "memmove" else f"llvm.{operation}.inline.{'.'.join(types)}"
    )
    return f"call void @{name}({operands})"
