"""Turns the work of a kernel's blocks into counters and modelled core cycles."""

from collections.abc import Collection
from dataclasses import astuple, dataclass

from iron_analyze.emulator.toolchain.work import SCALAR_WORK, VECTOR_WORK, BlockWork


@dataclass(frozen=True)
class Counters:
    """What kernel calls did. Operations are device instructions, and cycles are modelled."""

    calls: int = 0
    vector_ops: int = 0
    scalar_ops: int = 0
    macs: int = 0
    loaded_bytes: int = 0
    stored_bytes: int = 0
    cycles: float = 0.0
    vector_cycles: float = 0.0
    scalar_cycles: float = 0.0

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Calibration:
    """The constants that benchmarks/header_cycles.py fits to cycle counts traced on hardware."""

    issue: float
    """Cycles for each instruction of the busiest unit."""
    exposed: float
    """The share of an iteration's latency, past _HIDDEN_CYCLES, that pipelining fails to hide."""
    exposed_when_aliased: float
    """The share of all of it, when loads must stay behind the previous iteration's stores."""


CALIBRATION = Calibration(issue=1.1, exposed=0.6, exposed_when_aliased=0.4)

# The deepest schedule reported overlaps 14 iterations of one cycle each.
_HIDDEN_CYCLES = 14
# No traced kernel isolates these, so they are estimates.
_CALL_CYCLES = 12
_BRANCH_CYCLES = 3
_LIBRARY_CYCLES = 50
_TABLE_LANES_PER_CYCLE = 4


def block_counters(work: BlockWork, calibration: Calibration, is_entry: bool) -> list[float]:
    """What one run of a block adds to each field of Counters."""
    amount = work.amounts.get
    cycles = _cycles(work, calibration, (), work.depth) + _CALL_CYCLES * is_entry
    vector_ops = (
        sum(amount(unit, 0) for unit in VECTOR_WORK) + amount("table", 0) / _TABLE_LANES_PER_CYCLE
    )
    scalar_ops = sum(amount(unit, 0) for unit in SCALAR_WORK)
    # Scalar work is charged what it adds to a block; loop and call overheads go with the rest.
    if scalar_ops and vector_ops:
        scalar_cycles = _cycles(work, calibration, (), work.depth) - _cycles(
            work, calibration, SCALAR_WORK, work.vector_depth
        )
    else:
        scalar_cycles = cycles - work.loop_start - _CALL_CYCLES * is_entry if scalar_ops else 0.0
    moved = amount("macs", 0), amount("load_bytes", 0), amount("store_bytes", 0)
    return [is_entry, vector_ops, scalar_ops, *moved, cycles, cycles - scalar_cycles, scalar_cycles]


def _cycles(
    work: BlockWork, calibration: Calibration, left_out: Collection[str], depth: int
) -> float:
    def amount(*units: str) -> float:
        return sum(work.amounts.get(unit, 0) for unit in units if unit not in left_out)

    # One bundle holds two loads, a store, a multiply, a move and a scalar operation.
    busiest = max(
        amount("load", "scalar_load") / 2 + amount("table") / _TABLE_LANES_PER_CYCLE,
        amount("store", "scalar_store"),
        amount("multiply", "matrix"),
        amount("move", "convert", "special", "lane"),
        amount("scalar", "scalar_special"),
    )
    issued = max(busiest * calibration.issue, amount("matrix"))
    unoverlapped = amount("emulated") + amount("library") * _LIBRARY_CYCLES
    # Calls, and table reads that must wait for the last store, keep a loop from being pipelined.
    if not work.is_loop or amount("library") or (amount("table") and amount("store")):
        return (
            max(issued, depth)
            + unoverlapped
            + _BRANCH_CYCLES * bool(busiest or unoverlapped)
            + work.loop_start
        )
    if work.may_alias:
        exposed = calibration.exposed_when_aliased * depth
    else:
        exposed = calibration.exposed * (depth - _HIDDEN_CYCLES)
    return max(issued, min(work.recurrence, depth), exposed) + unoverlapped + work.loop_start
