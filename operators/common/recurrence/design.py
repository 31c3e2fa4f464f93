"""The design of every recurrence. A column's cores load a state, run its tokens, and return it.

A memory tile has channels to join the results, and no more. So the state and the tokens are
broadcast to a column, and the new state leaves through each core's neighbour.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import Buffer, ObjectFifo, Program, Runtime
from aie.iron.controlflow import range_

from iron_analyze.operators.common.plan import CORES_PER_COLUMN, LANES
from iron_analyze.operators.common.queues import TransferQueues
from iron_analyze.operators.common.recurrence.tiling import Tiling
from iron_analyze.operators.common.streams import Stream
from iron_analyze.operators.common.teams import Settings, chain, declare, with_next
from iron_analyze.operators.common.wiring import array_type, placed_worker

_FOLDER = Path(__file__).parent


def source_files(kernel: Path) -> list[Path]:
    return [
        kernel,
        _FOLDER / "state.h",
        *(_FOLDER.parent / n for n in ("matmul.h", "vector_math.h")),
    ]


def tensor_sizes(tiling: Tiling) -> list[int]:
    """Of the state, the tiles, the results and the new state, each counted in bfloat16."""
    groups, blocks = tiling.padded
    group, jobs = blocks * tiling.block_bytes // 2, tiling.job_count
    _, tiles, results, _ = _job_sizes(tiling)
    weights = tiling.recurrence.weighted
    return [(weights + groups) * group, jobs * tiles, jobs * results, groups * group]


def _job_sizes(tiling: Tiling) -> list[int]:
    state = tiling.team * tiling.core_blocks * tiling.block_bytes // 2
    tiles = tiling.steps * tiling.tile.itemsize // 2
    results = tiling.steps * tiling.team * tiling.result_bytes // 2
    old = (tiling.recurrence.weighted + tiling.turns) * state
    return [old, *(tiling.turns * size for size in (tiles, results, state))]


def build_design(tiling: Tiling, kernel: Path) -> Any:
    team = tiling.team
    piece = array_type(tiling.block_bytes // tiling.parts // 2)
    tile, result_size = array_type(tiling.tile.itemsize // 2), tiling.result_bytes // 2
    result = array_type(result_size)
    state = array_type(tiling.resident_bytes // 4, np.float32)
    scratch = array_type(tiling.recurrence.scratch_bytes // 4, np.float32)
    settings = [Settings(tiling.settings(member)) for member in range(team)]
    words = settings[0].type
    functions = declare(
        kernel,
        take_piece=[piece, state, *[np.int32] * 3],
        advance=[words, tile, state, scratch, result, np.int32],
        pass_piece=[piece, piece, np.int32],
        give_piece=[state, piece, *[np.int32] * 3],
    )
    workers, host_ends = [], []
    for column in range(len(tiling.shares())):
        old = ObjectFifo(piece, depth=tiling.depth, name=f"state_{column}")
        new = ObjectFifo(piece, depth=tiling.depth, name=f"new_state_{column}")
        tiles = ObjectFifo(tile, name=f"tokens_{column}")
        joined = ObjectFifo(array_type(team * result_size), name=f"results_{column}")
        results = [joined]
        if team > 1:
            offsets = [member * result_size for member in range(team)]
            results = joined.prod().join(offsets, obj_types=[result] * team)
        cores = range(column * CORES_PER_COLUMN, column * CORES_PER_COLUMN + team)
        links = chain(cores, team, piece, "passed")
        links[cores[-1]][1] = new.prod()
        for member, core in enumerate(cores):
            ends = [old.cons(), tiles.cons(), results[member].prod(), *links[core]]
            buffers = [settings[member].buffer(), Buffer(state), Buffer(scratch)]
            workers.append(placed_worker(core, _job(tiling, member), [ends, buffers, functions]))
        host_ends.append([old.prod(), tiles.prod(), joined.cons(), new.cons()])

    def sequence(*arguments: Any) -> None:
        _play(tiling, arguments[:-1], arguments[-1])

    runtime = Runtime(sequence, [*map(array_type, tensor_sizes(tiling)), host_ends])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


def _job(tiling: Tiling, member: int) -> Callable[..., None]:
    recurrence, blocks, parts = tiling.recurrence, tiling.core_blocks, tiling.parts
    rows, share = recurrence.rows, recurrence.lanes // parts
    block, part_step = rows * LANES, share * (1 if recurrence.transposed else rows)

    def body(ends: list[Any], buffers: list[Any], functions: list[Any]) -> None:
        old, tiles, results, before, after = ends
        words, state, scratch = buffers
        take, advance, pass_on, give = functions

        def pieces(plane: int) -> Iterator[Any]:
            for first in range_(plane * blocks * block, (plane + 1) * blocks * block, block):
                for part in range_(0, parts * part_step, part_step):
                    yield first + part

        def pieces_of(members: int) -> Any:
            return range_(members * blocks * parts) if members else ()

        def load(plane: int) -> None:
            for _ in pieces_of(member):
                with_next(old, lambda _: None)
            for start in pieces(plane):
                take(old.acquire(1), state, start, share, rows)
                old.release(1)
            for _ in pieces_of(tiling.team - 1 - member):
                with_next(old, lambda _: None)

        if recurrence.weighted:
            load(0)
        for _ in range_(tiling.turns):
            load(recurrence.weighted)
            for step in range_(tiling.steps):
                advance(words, tiles.acquire(1), state, scratch, results.acquire(1), step)
                tiles.release(1)
                results.release(1)
            for _ in pieces_of(member):
                pass_on(before.acquire(1), after.acquire(1), share * rows)
                before.release(1)
                after.release(1)
            for start in pieces(recurrence.weighted):
                give(state, after.acquire(1), start, share, rows)
                after.release(1)

    return body


def _streams(tiling: Tiling, share: range) -> list[Iterator[Stream]]:
    _, tiles, results, _ = _job_sizes(tiling)

    def in_order(size: int) -> Iterator[Stream]:
        yield Stream(share.start * size, ((len(share) * size, 1),), ())

    old = tiling.state_streams(share, tiling.recurrence.weighted)
    return [old, in_order(tiles), in_order(results), tiling.state_streams(share, False)]


def _play(tiling: Tiling, tensors: tuple[Any, ...], ends: list[list[Any]]) -> None:
    """Starts transfers in the order in which the cores reach them, so no wait is for ever."""
    transfers, job_sizes, sizes = [], _job_sizes(tiling), tensor_sizes(tiling)
    for column, share in enumerate(tiling.shares()):
        for position, streams in enumerate(_streams(tiling, share)):
            done = 0
            for offset, loops in (each for stream in streams for each in stream.descriptors()):
                transfers.append(
                    (done // job_sizes[position], position, done, column, offset, loops)
                )
                done += math.prod(count for count, _ in loops)
    queues = TransferQueues()
    for _, position, _, column, offset, loops in sorted(transfers):
        end = ends[column][position]
        queues.start(end, tensors[position], sizes[position], offset, loops, drains=position >= 2)
    queues.finish()
