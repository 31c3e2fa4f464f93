"""The design of reduction; tiling.py makes the plan."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, CompileTime, In, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.plan import LANES, round_up
from iron_analyze.operators.common.product import source_files
from iron_analyze.operators.common.teams import Settings, chain, declare, team_worker, with_next
from iron_analyze.operators.common.wiring import array_type, build_program
from iron_analyze.operators.reduction.tiling import Plan

KERNEL = Path(__file__).with_name("kernel.cc")
#: In the order of the kernel's enum.
FUNCTIONS = ("sum", "max", "min", "l2_norm")


@iron.jit(source_files=source_files(KERNEL))
def reduction(
    x: In,
    y: Out,
    *,
    plan: CompileTime[Plan],
    function: CompileTime[str],
    scale: CompileTime[float],
) -> Any:
    results = plan.outputs.tile
    # Results are stored as whole vectors, the last of which needs room.
    span = round_up(results, LANES) + 2 * LANES
    shape = (plan.blocks, plan.length, plan.inner, plan.pitch, plan.row_pitch, plan.width)
    scale_bits = int(np.float32(scale).view(np.int32))
    settings = Settings((FUNCTIONS.index(function), *shape, results, span, scale_bits))
    totals, passed = (array_type(size, np.float32) for size in (2 * span, span))
    own = [settings.type, totals]
    functions = declare(
        KERNEL,
        reduce=[*own, array_type(plan.inputs.tile), np.int32, np.int32],
        merge=[*own, passed],
        pass_on=[*own, passed],
        finish=[*own, array_type(results)],
    )
    cores = [core for stream in plan.inputs.streams for (core,) in stream.cores]
    links = chain(cores, plan.team, passed, "totals")

    def make_worker(core: int, ends: list[Any]) -> Any:
        start = cores.index(core) % plan.team * plan.steps * plan.length

        def body(
            ends: list[Any], link: list[Any], buffers: list[Any], functions: list[Any]
        ) -> None:
            reduce, merge, pass_on, finish = (partial(each, *buffers) for each in functions)
            for step in range_(plan.steps):
                reduce(ends[0].acquire(1), step * plan.length + start, step)
                ends[0].release(1)
            before, after = link
            with_next(before, merge)
            with_next(after, pass_on)
            with_next(None if after else ends[1], finish)

        buffers = [settings.buffer(), Buffer(totals, initial_value=np.zeros(2 * span, np.float32))]
        return team_worker(core, body, [ends, links[core], buffers, functions])

    return build_program([plan.inputs], plan.outputs, make_worker)
