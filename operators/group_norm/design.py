"""The design of group_norm. Statistics pass up a team's chain of cores, and then back down."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, CompileTime, In, Out
from aie.iron.controlflow import range_
from ml_dtypes import bfloat16

from iron_analyze.operators.common.plan import CORES_PER_COLUMN
from iron_analyze.operators.common.product import source_files
from iron_analyze.operators.common.teams import chain, declare, team_worker, with_next
from iron_analyze.operators.common.wiring import array_type
from iron_analyze.operators.group_norm.tiling import STATE, Plan
from iron_analyze.operators.group_norm.wiring import build_program

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=source_files(KERNEL))
def group_norm(
    tables: In, x: In, y: Out, *, plan: CompileTime[Plan], eps: CompileTime[float]
) -> Any:
    *inputs, outputs = plan.flows()
    state_type, scratch_type = array_type(STATE, np.float32), array_type(plan.scratch)
    piece_types = [array_type(inputs[0].tile), np.int32, array_type(plan.padded_piece), state_type]
    functions = declare(
        KERNEL,
        measure=piece_types,
        merge=[state_type, state_type],
        pass_on=[state_type, state_type],
        normalise=[*piece_types, np.int32, scratch_type, array_type(outputs.tile), np.int32],
    )
    cores = range(len(outputs.streams) * CORES_PER_COLUMN)
    up, down = (
        chain(cores, plan.team, state_type, "up"),
        chain(cores[::-1], plan.team, state_type, "down"),
    )
    eps_bits = int(np.float32(eps).view(np.int32))

    def make_worker(core: int, ends: list[Any]) -> Any:
        at = core % CORES_PER_COLUMN * plan.table_size

        def body(
            ends: list[Any], links: list[Any], buffers: list[Any], functions: list[Any]
        ) -> None:
            measure, merge, pass_on, normalise = functions
            tables, inputs, outputs = ends
            state, latest, scratch = buffers

            def with_piece(*uses: Callable[[list[Any]], None]) -> None:
                piece = [tables.acquire(1), at, inputs.acquire(1)]
                for use in uses:
                    use(piece)
                tables.release(1)
                inputs.release(1)

            def agree() -> None:
                from_below, to_above, from_above, to_below = links
                with_next(from_below, partial(merge, state))
                with_next(to_above, partial(pass_on, state))
                with_next(from_above, lambda final: pass_on(final, state))
                with_next(to_below, partial(pass_on, state))

            def begin(piece: list[Any]) -> None:
                measure(*piece, state)

            def finish(piece: list[Any]) -> None:
                with_next(
                    outputs, lambda y: normalise(*piece, state, eps_bits, scratch, y, plan.piece)
                )

            if plan.steps == 1:
                with_piece(begin, lambda _: agree(), finish)
                return
            with_piece(begin)
            for _ in range_(plan.steps - 1):
                with_piece(lambda piece: measure(*piece, latest))
                merge(state, latest)
            agree()
            for _ in range_(plan.steps):
                with_piece(finish)

        scratch = Buffer(scratch_type, initial_value=np.zeros(plan.scratch, bfloat16))
        buffers = [Buffer(state_type), Buffer(state_type), scratch]
        return team_worker(core, body, [ends, up[core] + down[core], buffers, functions])

    return build_program(plan, make_worker)
