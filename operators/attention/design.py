"""The dataflow of attention. tiling.py explains teams, jobs and blocks."""

from collections import defaultdict, deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from aie import iron
from aie.helpers.taplib import TensorAccessPattern
from aie.iron import Buffer, CompileTime, In, ObjectFifo, Out, Program, Runtime, TaskGroup, Worker
from aie.iron.controlflow import range_
from aie.iron.device import Tile
from ml_dtypes import bfloat16

from iron_analyze.operators.attention import transfers
from iron_analyze.operators.attention.tiling import COLUMN_CORES, STACK_BYTES, TILE_ROWS, Tiling

FOLDER = Path(__file__).parent
COMMON = FOLDER.parent / "common"
SOURCES = [FOLDER / "kernel.cc", COMMON / "matmul.h", COMMON / "vector_math.h"]
_FIRST_CORE_ROW = 2
_QUEUED_TRANSFERS = 4


class Team(NamedTuple):
    name: str
    first_column: int
    jobs: range
    split: int


class Types(NamedTuple):
    keys: Any
    values: Any
    result: Any
    state: Any
    settings: Any
    queries: Any
    scores: Any
    weights: Any


@iron.jit(source_files=SOURCES)
def attention(
    header: In, q: In, k: In, v: In, bias: In, out: Out, *, tiling: CompileTime[Tiling]
) -> Any:
    types = _types(tiling)
    kernels = _kernels(tiling, types)
    sizes = transfers.tensor_sizes(tiling)
    workers, ends, fills, drains = [], {}, [], []
    for crew, jobs in enumerate(transfers.share_jobs(tiling)):
        passed: list[Any] = [None] * tiling.cores
        for split in range(tiling.splits):
            number = crew * tiling.splits + split
            team = Team(f"team{number}", number * tiling.columns, jobs, split)
            keys, values, inputs = _inputs(tiling, team, types)
            ends |= {(team.name, stream): end for stream, end in inputs.items()}
            fills += [(fill, team.name) for fill in transfers.fills(tiling, jobs, split)]
            if split + 1 < tiling.splits:
                # Neighbours share this memory, so it takes no DMA channel.
                outputs = [
                    ObjectFifo(types.state, depth=1, name=f"{team.name}_sums{core}")
                    for core in range(tiling.cores)
                ]
            else:
                outputs = []
                for column in range(tiling.columns):
                    joined, branches = _results(tiling, team, types, column)
                    outputs += branches
                    ends[team.name, f"out{column}"] = joined.cons()
                    drains.append(
                        ((team.name, f"out{column}"), transfers.drain(tiling, jobs, column))
                    )
            for core, (output, partial) in enumerate(zip(outputs, passed, strict=True)):
                fifos = [keys.cons(), values.cons(tiling.depth), output.prod()]
                fifos += [partial.cons()] if partial else []
                workers.append(_worker(tiling, team, core, types, kernels, fifos))
            passed = outputs

    def sequence(*arguments: Any) -> None:
        tensors = dict(zip(sizes, arguments, strict=False))
        handles = dict(zip(ends, arguments[-1], strict=True))
        queues: defaultdict[object, deque[Any]] = defaultdict(deque)

        def start(end: tuple[str, str], tensor: str, pattern: transfers.Pattern) -> None:
            if len(queues[end]) == _QUEUED_TRANSFERS:
                queues[end].popleft().finish()
            queues[end].append(group := TaskGroup())
            move = handles[end].drain if tensor == "out" else handles[end].fill
            move(
                tensors[tensor],
                TensorAccessPattern((sizes[tensor],), *pattern),
                wait=True,
                group=group,
            )

        for end, pattern in drains:
            start(end, "out", pattern)
        for fill, name in sorted(fills, key=lambda each: each[0].time):
            start((name, fill.stream), fill.tensor, fill.pattern)
        for queue in queues.values():
            for group in queue:
                group.finish()

    runtime = Runtime(sequence, [*map(_array, sizes.values()), list(ends.values())])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


def _array(size: int, dtype: Any = bfloat16) -> Any:
    return np.ndarray[(size,), np.dtype[dtype]]  # type: ignore[misc]


def _types(tiling: Tiling) -> Types:
    rows = tiling.tiles * TILE_ROWS
    return Types(
        keys=_array(tiling.key_object),
        values=_array(tiling.value_object),
        result=_array(TILE_ROWS * tiling.problem.value_dim),
        state=_array(tiling.state_floats, np.float32),
        settings=_array(tiling.settings_words, np.int32),
        queries=_array(rows * tiling.problem.head_dim),
        scores=_array(rows * tiling.block, np.float32),
        weights=_array(rows * tiling.block),
    )


def _kernels(tiling: Tiling, types: Types) -> dict[str, Any]:
    keys, values, result, state, settings, queries, scores, weights = types
    number = np.int32
    signatures = {
        "set_up": [keys, settings, scores, number],
        "start_job": [settings, state, number, number, number],
        "take_queries": [keys, settings, queries, number, number, number],
        "start_block": [settings, state, number, number],
        "add_scores": [keys, settings, queries, scores, number],
        "cap": [settings, scores],
        "add_bias": [values, settings, scores, number],
        "weigh": [settings, state, scores, weights],
        "add_values": [values, settings, weights, state, number],
        "merge": [state, settings, state],
        "finish_tile": [state, result, number],
    }
    sizes = {
        "HEAD": tiling.problem.head_dim,
        "VALUE": tiling.problem.value_dim,
        "BLOCK": tiling.block,
        "HEAD_SLICE": tiling.head_slice,
        "VALUE_SLICE": tiling.value_slice,
    }
    return {
        name: iron.ExternalFunction(
            f"attention_{name}",
            object_file_name="attention.o",
            source_file=str(SOURCES[0]),
            arg_types=arguments,
            include_dirs=[str(COMMON)],
            compile_flags=[f"-D{macro}={size}" for macro, size in sizes.items()],
        )
        for name, arguments in signatures.items()
    }


def _inputs(tiling: Tiling, team: Team, types: Types) -> tuple[Any, Any, dict[str, Any]]:
    """The two FIFOs that all the team's cores read, and the ends that the host fills."""
    keys = ObjectFifo(types.keys, name=f"{team.name}_keys")
    values = ObjectFifo(types.values, name=f"{team.name}_values")
    if not tiling.problem.bias_heads:
        return keys, values, {"keys": keys.prod(), "values": values.prod()}
    size = tiling.block * tiling.value_slice
    plain, bias = values.prod().join(
        [0, size],
        obj_types=[_array(size), _array(tiling.value_object - size)],
        names=[f"{team.name}_plain_values", f"{team.name}_bias"],
    )
    return keys, values, {"keys": keys.prod(), "values": plain.prod(), "bias": bias.prod()}


def _results(tiling: Tiling, team: Team, types: Types, column: int) -> tuple[Any, list[Any]]:
    """The FIFO from a column to the host, and that of each of its cores."""
    cores, size = min(tiling.cores, COLUMN_CORES), TILE_ROWS * tiling.problem.value_dim
    joined = ObjectFifo(_array(cores * size), depth=tiling.depth, name=f"{team.name}_out{column}")
    if cores == 1:
        return joined, [joined]
    offsets = [core * size for core in range(cores)]
    return joined, joined.prod().join(offsets, obj_types=[types.result] * cores)


def _worker(
    tiling: Tiling, team: Team, core: int, types: Types, kernels: dict[str, Any], fifos: list[Any]
) -> Any:
    problem, spans = tiling.problem, tiling.spans(team.split)
    head_slices = problem.head_dim // tiling.head_slice
    finishes = team.split + 1 == tiling.splits
    kinds = ["settings", "queries", "scores", "weights", *["state"] * finishes]
    buffers = {
        kind: Buffer(getattr(types, kind), name=f"{team.name}_{kind}_of{core}") for kind in kinds
    }
    if len(set(spans)) > 1:
        table = np.zeros((tiling.table_words // 2, 2), np.int32)
        table[: len(spans)] = [(span.start, len(span)) for span in spans]
        buffers["spans"] = Buffer(initial_value=table, name=f"{team.name}_spans_of{core}")

    def body(fifos: list[Any], memory: list[Any], functions: list[Any]) -> None:
        keys, values, output, *partial = fifos
        own, call = (
            dict(zip(buffers, memory, strict=True)),
            dict(zip(kernels, functions, strict=True)),
        )
        settings, queries, scores, weights = memory[:4]

        def attend(state: Any) -> None:
            for index in range_(head_slices):
                call["add_scores"](keys.acquire(1), settings, queries, scores, index)
                keys.release(1)
            if problem.capped:
                call["cap"](settings, scores)
            if problem.bias_heads:
                call["add_bias"](values.acquire(1), settings, scores, core)
            call["weigh"](settings, state, scores, weights)
            for index in range_(problem.value_dim // tiling.value_slice):
                call["add_values"](values.acquire(1), settings, weights, state, index)
                values.release(1)

        call["set_up"](keys.acquire(1), settings, scores, problem.header_words)
        keys.release(1)
        for job in range_(team.jobs.start, team.jobs.stop):
            state = own["state"] if finishes else output.acquire(1)
            call["start_job"](settings, state, job, core, int(finishes))
            for block in range_(tiling.query_blocks):
                for index in range_(head_slices):
                    call["take_queries"](keys.acquire(1), settings, queries, block, index, core)
                    keys.release(1)
            first, count = spans[0].start, len(spans[0])
            if "spans" in own:
                entry = job % tiling.sheet_jobs // tiling.jobs_per_span
                first, count = own["spans"][entry, 0], own["spans"][entry, 1]
            for block in range_(count):
                call["start_block"](settings, state, first, block)
                attend(state)
            for neighbour in partial:
                call["merge"](neighbour.acquire(1), settings, state)
                neighbour.release(1)
            if finishes:
                for tile in range_(tiling.tiles):
                    call["finish_tile"](state, output.acquire(1), tile)
                    output.release(1)
            else:
                output.release(1)

    column, row = divmod(core, COLUMN_CORES)
    return Worker(
        body,
        [fifos, list(buffers.values()), list(kernels.values())],
        tile=Tile(team.first_column + column, _FIRST_CORE_ROW + row),
        stack_size=STACK_BYTES,
    )
