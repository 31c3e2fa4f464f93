"""Works out what the device would do for each basic block of an optimised kernel.

At run time a kernel only counts how often each block runs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from iron_analyze.emulator.toolchain.accesses import accesses
from iron_analyze.emulator.toolchain.bounds import Provenance
from iron_analyze.emulator.toolchain.clang import is_users_file
from iron_analyze.emulator.toolchain.ir import Block, Function, Instruction, Module, typed
from iron_analyze.emulator.toolchain.prepare import REQUIRE, WORK

Unit = IntEnum(
    "Unit",
    "none multiply matrix move convert special table emulated scalar lane scalar_special library",
    start=0,
)
"""The order of `iron::unit` in markers.hpp."""

VECTOR_WORK = ("multiply", "matrix", "move", "convert", "special", "emulated", "load", "store")
SCALAR_WORK = ("scalar", "lane", "scalar_special", "library", "scalar_load", "scalar_store")

# Cycles until a result can be used. A chain of mmul steps forwards its accumulator early.
_LATENCY = {
    "multiply": 6,
    "matrix": 4,
    "move": 2,
    "convert": 3,
    "special": 4,
    "table": 7,
    "load": 7,
    "store": 1,
    "scalar_load": 7,
    "scalar_store": 1,
    "scalar": 1,
    "lane": 2,
    "scalar_special": 4,
}
_FREE = {
    *("phi", "getelementptr", "bitcast", "freeze", "alloca", "zext", "sext", "trunc"),
    *("ptrtoint", "inttoptr", "br", "ret", "unreachable", "extractvalue", "insertvalue"),
    *("extractelement", "insertelement"),
}
_LIBRARY = {"fmul", "fdiv", "fcmp", "sitofp", "uitofp", "fptosi", "fptoui", "sdiv", "srem"}
_UNSIGNED_DIVIDE_STEPS = 32


@dataclass
class BlockWork:
    """One run of a block. `amounts` has instructions by unit, `macs`, and bytes moved."""

    amounts: dict[str, float] = field(default_factory=dict)
    depth: int = 0
    """Cycles along the longest chain of dependent instructions."""
    vector_depth: int = 0
    recurrence: int = 0
    """In a loop, the cycles that an iteration must wait for the one before."""
    is_loop: bool = False
    may_alias: bool = False
    """Whether a loop stores through a pointer that its loads might share."""
    loop_start: int = 0
    """The depth of the loop that this block enters, whose pipeline has to fill."""


class Profile:
    """The work of each block, and last that of one byte of a copy whose length varies."""

    def __init__(self, module: Module, function: Function, register_bytes: int) -> None:
        self._module, self._register_bytes = module, register_bytes
        self._provenance = Provenance(module, function)
        self._unshared = function.unshared
        self._definitions = {item.result: item for item in function if item.result}
        self._users: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in function:
            for name in instruction.inputs:
                self._users[name].append(instruction)
        effects = [item for item in function if not item.result and item.callee != REQUIRE]
        self._needed = self._feeding(name for item in effects for name in item.inputs)
        stored = (typed(item.operands[0])[1] for item in effects if item.opcode == "store")
        self._data = self._feeding(stored, through_addresses=False)

        self.repeated = _repeated_blocks(function)
        self.blocks = [self._block_work(block) for block in function.blocks]
        loops = {
            b.label: w.depth for b, w in zip(function.blocks, self.blocks, strict=True) if w.is_loop
        }
        for block, work in zip(function.blocks, self.blocks, strict=True):
            work.loop_start = max(
                (loops.get(s, 0) for s in block.successors if s != block.label), default=0
            )
        self.blocks.append(BlockWork({"scalar_load": 0.125, "scalar_store": 0.125}, is_loop=True))

    def _feeding(self, names: Iterable[str], through_addresses: bool = True) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            name = pending.pop()
            if name not in found and (definition := self._definitions.get(name)):
                found.add(name)
                if through_addresses or definition.opcode != "load":
                    pending += definition.inputs
        return found

    def _block_work(self, block: Block) -> BlockWork:
        costs = [(item, self._amounts(item, block)) for item in block.instructions]
        total: Counter[str] = Counter()
        for _, amounts in costs:
            total.update(amounts)
        vector_costs = [
            (item, {k: v for k, v in amounts.items() if k not in SCALAR_WORK})
            for item, amounts in costs
        ]
        work = BlockWork(
            dict(total),
            max(_finish_times(costs).values()),
            max(_finish_times(vector_costs).values()),
        )
        if block.label in block.successors:
            work.is_loop, work.may_alias = True, self._may_alias(block)
            for phi in (item for item in block.instructions if item.opcode == "phi"):
                carried = next(value for value, label in phi.incoming if label == block.label)
                work.recurrence = max(
                    work.recurrence, _finish_times(costs, phi.result).get(carried, 0)
                )
        return work

    def _may_alias(self, block: Block) -> bool:
        """Compilers keep a load behind an earlier store unless `restrict` separates them."""
        touched: dict[bool, list[tuple[Instruction, set[str]]]] = {True: [], False: []}
        for instruction in block.instructions:
            for access in accesses(self._module, instruction):
                sources = self._provenance.sources(access.pointer) & self._provenance.arguments
                touched[access.writes].append((instruction, sources))
        return any(
            (written & read or (written - self._unshared and read - self._unshared))
            and not (self._excludes(store, load) or self._excludes(load, store))
            for store, written in touched[True]
            for load, read in touched[False]
        )

    def _excludes(self, access: Instruction, other: Instruction) -> bool:
        """Whether the `restrict` parameter of an inlined function sets the two accesses apart."""

        def scopes(instruction: Instruction, kind: str) -> set[str]:
            listed = re.search(rf"!{kind} (!\d+)", instruction.metadata)
            return set(re.findall(r"!\d+", self._module.metadata[listed[1]])) if listed else set()

        return bool(scopes(access, "alias.scope") & scopes(other, "noalias"))

    def _amounts(self, instruction: Instruction, block: Block) -> dict[str, int]:
        if instruction.result and instruction.result not in self._needed:
            return {}
        if instruction.callee.startswith(WORK):
            return self._marked_amounts(instruction)
        if instruction.opcode in ("load", "store") or instruction.callee.startswith("llvm.mem"):
            return self._memory_amounts(instruction)
        if (
            instruction.opcode in _FREE
            or (instruction.callee and not instruction.result)
            or instruction.callee == "iron_modes"
        ):
            return {}
        if re.search(r"<\d+ x ", instruction.body):
            # The header's own arithmetic is covered by its marks.
            written_by_user = instruction.location and is_users_file(
                self._module.file(instruction.location)
            )
            return (
                {"move": 1}
                if written_by_user and self._module.field(instruction.location, "line") != "0"
                else {}
            )
        return self._scalar_amounts(instruction, block)

    def _marked_amounts(self, mark: Instruction) -> dict[str, int]:
        value, *numbers = (typed(operand)[1] for operand in mark.operands)
        unit, count, macs = (int(number) for number in numbers)
        if unit == Unit.none or (
            unit == Unit.convert and (self._is_loaded(value) or self._is_stored(mark))
        ):
            return {}
        return {Unit(unit).name: count, "macs": macs}

    def _is_plumbing(self, instruction: Instruction) -> bool:
        if instruction.callee.startswith(WORK):
            return typed(instruction.operands[1])[1] == str(Unit.none.value)
        return instruction.opcode in ("bitcast", "zext", "sext", "shl")

    def _is_loaded(self, name: str) -> bool:
        while (
            (definition := self._definitions.get(name))
            and self._is_plumbing(definition)
            and definition.inputs
        ):
            name = definition.inputs[0]
        return definition is not None and definition.opcode == "load"

    def _is_stored(self, instruction: Instruction) -> bool:
        users = self._users[instruction.result]
        return all(
            user.opcode == "store" or (self._is_plumbing(user) and self._is_stored(user))
            for user in users
        )

    def _memory_amounts(self, instruction: Instruction) -> dict[str, int]:
        amounts: Counter[str] = Counter()
        for access in accesses(self._module, instruction):
            base = self._definitions.get(self._provenance.base(access.pointer))
            if not access.length.isdigit() or (base and base.callee == "iron_modes"):
                continue
            length, direction = int(access.length), "store" if access.writes else "load"
            amounts[f"{direction}_bytes"] += length
            users = self._users[instruction.result]
            if any(
                user.callee.startswith(WORK) and typed(user.operands[1])[1] == str(Unit.table.value)
                for user in users
            ):
                continue
            if length >= 16 and (access.alignment >= 16 or instruction.opcode != "call"):
                straddles = access.alignment < min(length, self._register_bytes)
                amounts[direction] += -(-length // self._register_bytes) + straddles
            else:
                amounts[f"scalar_{direction}"] += -(-length // 4)
        return amounts

    def _scalar_amounts(self, instruction: Instruction, block: Block) -> dict[str, int]:
        opcode, is_wide = instruction.opcode, bool(re.search(r"\bi64 ", instruction.body))
        by_constant = not instruction.operands[-1].startswith("%")
        if opcode in ("sdiv", "srem", "udiv", "urem") and by_constant:
            return {"scalar": 3}
        if opcode in _LIBRARY or re.search(r"\bdouble\b", instruction.body):
            return {"library": 3 if opcode == "fdiv" else 1}
        if opcode in ("udiv", "urem"):
            return {"scalar": _UNSIGNED_DIVIDE_STEPS}
        if opcode in ("fadd", "fsub", "fptrunc"):
            # These borrow the vector unit: a move there, the operation, and a move back.
            return {"lane": 2, "scalar": 1}
        if instruction.result in self._data:
            return {"library": 1} if is_wide and opcode == "mul" else {"scalar": 1}
        # Address generators and the hardware loop take over indexing and counting.
        steers_loop = all(
            user.opcode in ("phi", "br", "icmp") for user in self._users[instruction.result]
        )
        return {} if is_wide or (steers_loop and block.label in block.successors) else {"scalar": 1}


def _finish_times(
    costs: list[tuple[Instruction, dict[str, int]]], origin: str | None = None
) -> dict[str, int]:
    """When each result is ready: from the block's start, or for those that depend on `origin`."""
    ready = {origin or "": 0}
    for instruction, amounts in costs:
        inputs = (
            []
            if instruction.opcode == "phi"
            else [ready[name] for name in instruction.inputs if name in ready]
        )
        if inputs or origin is None:
            latency = max(
                (_LATENCY[unit] + count - 1 for unit, count in amounts.items() if unit in _LATENCY),
                default=0,
            )
            ready[instruction.result] = max(
                ready.get(instruction.result, 0), max(inputs, default=0) + latency
            )
    return ready


def _repeated_blocks(function: Function) -> set[str]:
    """Blocks that lie on a cycle or between two: what is left after peeling both ends."""
    successors = {block.label: set(block.successors) for block in function.blocks}
    while True:
        reached = set().union(*successors.values())
        kept = {
            label: after & successors.keys()
            for label, after in successors.items()
            if after and label in reached
        }
        if kept == successors:
            return set(kept)
        successors = kept
