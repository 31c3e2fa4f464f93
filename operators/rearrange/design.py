"""A core holds one segment's table, and builds that segment for one block after another."""

from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, CompileTime, In, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.plan import LANES
from iron_analyze.operators.common.teams import declare
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker
from iron_analyze.operators.rearrange.planning import Plan

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=[KERNEL])
def rearrange(
    sources: In, tables: In, result: Out, *, plan: CompileTime[Plan], fill: CompileTime[int]
) -> Any:
    piece = plan.sources.tile
    scratch = array_type(plan.pieces * piece + 2 * LANES, np.int16)
    table, segment = array_type(plan.tables.tile), array_type(plan.result.tile)
    kernels = declare(
        KERNEL,
        stage=[scratch, array_type(piece), np.int32, np.int32],
        compose=[scratch, table, segment, np.int32, np.int32, np.int32],
    )
    rounds = {core: len(share.rounds) for share in plan.shares for core in share.cores}

    def worker(core: int, ends: list[Any]) -> Any:
        def one_segment(ends: list[Any], staged: Any, kernels: list[Any]) -> None:
            (pieces, tables, segments), (stage, compose) = ends, kernels
            table = tables.acquire(1)
            for _ in range_(rounds[core]):
                for number in range_(plan.pieces):
                    stage(staged, pieces.acquire(1), number, piece)
                    pieces.release(1)
                compose(staged, table, segments.acquire(1), plan.entries, plan.spread, fill)
                segments.release(1)
            tables.release(1)

        return placed_worker(core, one_segment, [ends, Buffer(scratch), kernels])

    return build_program([plan.sources, plan.tables], plan.result, worker)
