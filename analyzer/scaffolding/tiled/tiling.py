"""Groups operations by their plan, and finds the largest tiles that fit a core."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from iron_analyze.emulator.devices import CORE, CORE_ROWS, NPUS
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Operation
from iron_analyze.scaffolding.rendering import evaluate
from iron_analyze.scaffolding.tiled.plan import Flow, Plan, Stage, Tile, Use
from iron_analyze.scaffolding.tiled.plans import use_of

CORES_PER_COLUMN = len(CORE_ROWS)
#: Real kernels have needed up to 3.4 KB.
STACK_BYTES = 4096


@dataclass(frozen=True)
class Tiling:
    """One launch, as a spec describes it."""

    #: The most that it uses; a column with no job stays idle.
    cores: int
    tile_sizes: Mapping[str, int]
    #: A sentence on each of a core's two inputs.
    inputs: tuple[str, ...]
    l1: Mapping[str, int]
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """Operations that one kernel's source serves."""

    plan: Plan
    operations: tuple[Operation, ...]
    uses: tuple[Use, ...]
    tile_sizes: Mapping[str, int]

    def sizes(self, use: Use) -> dict[str, int]:
        return _all_sizes(use, self.tile_sizes)

    def l1(self, stage: Stage) -> dict[str, int]:
        """For the operation that needs most."""
        budgets = (_l1(stage, self.plan.flow, self.sizes(use)) for use in self.uses)
        return max(budgets, key=lambda budget: sum(budget.values()))


def families(operations: Iterable[Operation]) -> list[Family]:
    """The heaviest operation comes first in each, and its family before the others."""
    ordered = sorted(operations, key=lambda op: (op.phase != "prefill", -op.bytes * op.count))
    remaining = [(operation, use_of(operation)) for operation in ordered]
    found = []
    while remaining:
        plan = remaining[0][1].plan
        members, uses = zip(*(pair for pair in remaining if pair[1].plan == plan), strict=True)
        found.append(Family(plan, members, uses, _fit(plan, uses, members[0])))
        remaining = [pair for pair in remaining if pair[1].plan != plan]
    return found


def tiling_of(operations: Iterable[Operation], device: str) -> list[Tiling]:
    """The launches of the operator that `scaffold` writes for the heaviest operation."""
    family = families(operations)[0]
    sizes = family.sizes(family.uses[0])
    return [
        Tiling(
            NPUS[device].cores,
            sizes,
            _inputs(stage, family.plan.flow),
            family.l1(stage),
            (f"A core's job is {stage.job}.", *stage.steps),
        )
        for stage in family.plan.stages
    ]


def buffers(flow: Flow) -> dict[str, int]:
    """Two of a tile that changes at each step, so that the next arrives while one is in use."""
    return {"own": 1 + flow.own_each_step, "shared": 2, "state": 1, "out": 1 + flow.out_each_step}


def _inputs(stage: Stage, flow: Flow) -> tuple[str, str]:
    pace = "at each step" if flow.own_each_step else "once in a job"
    first = f"The first input brings each core its own {_contents(stage.own)}, {pace}."
    if stage.shared is None:
        return first, "The second input is free."
    return first, f"The second brings a column's cores the same {_contents(stage.shared)}."


def _contents(tile: Tile) -> str:
    return f"{tile.name} tile ({', '.join(field.name for field in tile.fields)})"


def _l1(stage: Stage, flow: Flow, sizes: Mapping[str, int]) -> dict[str, int]:
    counts = buffers(flow)
    budget = {
        f"{counts[role]} x {tile.name}": counts[role] * tile.bytes(sizes)
        for role, tile in stage.tiles.items()
    }
    return budget | {"stack": STACK_BYTES}


def _all_sizes(use: Use, tile_sizes: Mapping[str, int]) -> dict[str, int]:
    sizes = {**tile_sizes, **use.constants}
    return sizes | {name: evaluate(text, sizes) for name, text in use.plan.derived.items()}


def _fit(plan: Plan, uses: Sequence[Use], heaviest: Operation) -> dict[str, int]:
    """Of the largest tiles that fit, those that take least room, as they reuse most."""

    def room(tile_sizes: Mapping[str, int]) -> int:
        return max(
            sum(_l1(stage, plan.flow, _all_sizes(use, tile_sizes)).values())
            for use in variants
            for stage in plan.stages
        )

    variants = {tuple(use.constants.values()): use for use in uses}.values()
    rooms = [(each, room(each)) for each in _candidates(plan, uses)]
    fitting = [pair for pair in rooms if pair[1] <= CORE.memory_bytes]
    if not fitting:
        raise IronAnalyzeError(
            f"the smallest tiles for the {heaviest.kind} of {heaviest.layer} take "
            f"{min(needed for _, needed in rooms):,} bytes, and a core has {CORE.memory_bytes:,}",
            "this layer needs a design written by hand",
        )
    return max(fitting, key=lambda pair: (math.prod(pair[0].values()), -pair[1]))[0]


def _candidates(plan: Plan, uses: Sequence[Use]) -> Iterator[dict[str, int]]:
    useful = []
    for name, choices in plan.choices.items():
        extent = max(use.extents.get(name, math.inf) for use in uses)
        enough = min((size for size in choices if size >= extent), default=max(choices))
        useful.append([size for size in choices if size <= enough])
    return (dict(zip(plan.choices, sizes, strict=True)) for sizes in itertools.product(*useful))
