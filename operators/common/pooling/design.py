"""The design of both pools; tiling.py makes the plan."""

from pathlib import Path
from typing import Any

import numpy as np
from aie.iron import Buffer
from aie.iron.controlflow import range_
from ml_dtypes import bfloat16

from iron_analyze.operators.common.plan import CORES_PER_COLUMN
from iron_analyze.operators.common.pooling.steps import Combine, scratch_sizes
from iron_analyze.operators.common.pooling.tiling import Plan
from iron_analyze.operators.common.teams import declare
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker


def build_design(plan: Plan, kernel: Path, neutral: float) -> Any:
    """`kernel` includes kernels.h and defines `combine`, whose results `neutral` does not alter."""
    sizes = scratch_sizes(plan.steps)
    # A function has one signature, so both buffers are halves of one.
    scratch = array_type(sum(sizes))
    x, table, y = (array_type(flow.tile) for flow in (plan.inputs, plan.tables, plan.outputs))
    functions = declare(
        kernel,
        take=[scratch, x, np.int32],
        combine=[scratch, table, *[np.int32] * 5],
        to_lanes=[scratch, *[np.int32] * 6],
        from_lanes=[scratch, *[np.int32] * 6],
        give=[scratch, y, np.int32, np.int32],
    )

    def make_worker(core: int, ends: list[Any]) -> Any:
        def body(ends: list[Any], scratch: Any, functions: list[Any]) -> None:
            take, combine, to_lanes, from_lanes, give = functions
            tables, inputs, outputs = ends
            table = tables.acquire(1)
            for _ in range_(plan.rounds[core // CORES_PER_COLUMN]):
                take(scratch, inputs.acquire(1), plan.inputs.tile)
                inputs.release(1)
                source, target, at = 0, sizes[0], 0
                for step in plan.steps:
                    if isinstance(step, Combine):
                        combine(scratch, table, source, target, at, step.groups, step.taps)
                        at += step.table_size
                    else:
                        *shape, back = step
                        (from_lanes if back else to_lanes)(scratch, source, target, *shape)
                    source, target = target, source
                give(scratch, outputs.acquire(1), source, plan.outputs.tile)
                outputs.release(1)
            tables.release(1)

        buffer = Buffer(scratch, initial_value=np.full(sum(sizes), neutral, bfloat16))
        return placed_worker(core, body, [ends, buffer, functions])

    return build_program([plan.tables, plan.inputs], plan.outputs, make_worker)
