"""Each core scores and chooses for its own tokens, unless tiling.py has them share the experts."""

from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, CompileTime, In, ObjectFifo, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.grouped.design import settings_buffer, settings_type
from iron_analyze.operators.common.plan import ROWS, Plan, in_columns
from iron_analyze.operators.common.product import build_design, kernel_function, source_files
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker

KERNEL = Path(__file__).with_name("kernel.cc")
SHARING = KERNEL.with_name("sharing.cc")


@iron.jit(source_files=source_files(KERNEL))
def moe_router(x: In, w: In, choices: Out, *, plan: CompileTime[Plan]) -> Any:
    return _sharing_experts(plan) if len(plan.weights.streams) > 1 else build_design(plan, KERNEL)


def _sharing_experts(plan: Plan) -> Any:
    """Logits reach the core that chooses through a memory tile, and never DRAM."""
    parts = len(plan.weights.streams)
    share = plan.sums // ROWS // parts
    size, teams = (ROWS + 1) * share, list(in_columns(range(parts)))
    part, whole = array_type(size, np.float32), array_type(size * len(teams[0]), np.float32)
    joins = [ObjectFifo(whole, depth=1, name=f"logits_{i}") for i in range(len(teams))]
    offsets = [i * size for i in range(len(teams[0]))]
    branches = [
        branch
        for join in joins
        for branch in join.prod().join(offsets, obj_types=[part] * len(offsets))
    ]
    x, w, y = (array_type(flow.tile) for flow in plan.flows)
    own = [settings_type(), array_type(plan.scratch), array_type(plan.sums, np.float32)]

    def function(name: str, *types: Any, source: Path = KERNEL) -> Any:
        return kernel_function(source, name, [*own, *types])

    scoring = [function("stage", x, np.int32), function("multiply", w, np.int32, np.int32)]
    scoring.append(function("hand_over", part, np.int32, source=SHARING))
    choosing = [
        function("take_over", whole, *[np.int32] * 3, source=SHARING),
        function("finish", y),
    ]

    def score(ends: list[Any], buffers: list[Any], functions: list[Any]) -> None:
        (inputs, weights, logits), (stage, multiply, hand_over) = ends, functions
        for step in range_(plan.step_loops[0].rounds):
            stage(*buffers, inputs.acquire(1), step)
            inputs.release(1)
            for chunk in range_(plan.chunks):
                multiply(*buffers, weights.acquire(1), step, chunk)
                weights.release(1)
        hand_over(*buffers, logits.acquire(1), share)
        logits.release(1)

    def choose(ends: list[Any], buffers: list[Any], functions: list[Any]) -> None:
        (result, *logits), (take_over, finish) = ends, functions
        for end, team in zip(logits, teams, strict=True):
            take_over(*buffers, end.acquire(1), share, team.start * share, team.stop * share)
            end.release(1)
        finish(*buffers, result.acquire(1))
        result.release(1)

    def worker(core: int, ends: list[Any]) -> Any:
        buffers = [settings_buffer(plan.settings), *map(Buffer, own[1:])]
        if core < parts:
            return placed_worker(core, score, [[*ends, branches[core].prod()], buffers, scoring])
        return placed_worker(core, choose, [[*ends, *(j.cons() for j in joins)], buffers, choosing])

    return build_program([plan.inputs, plan.weights], plan.outputs, worker)
