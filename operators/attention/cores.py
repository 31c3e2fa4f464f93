"""What a core runs: the kernels, their buffers and the loops that call them."""

from pathlib import Path
from typing import Any

import numpy as np
from aie.iron import Buffer, ExternalFunction, Worker
from aie.iron.controlflow import range_
from aie.iron.device import Tile

from iron_analyze.operators.attention.tiling import STACK_BYTES, TILE_ROWS, Team, Tiling
from iron_analyze.operators.common.plan import CORES_PER_COLUMN
from iron_analyze.operators.common.wiring import array_type

_KERNEL = Path(__file__).with_name("kernel.cc")
_COMMON = _KERNEL.parent.with_name("common")
SOURCES = [
    _KERNEL,
    _KERNEL.with_name("softmax.h"),
    _KERNEL.with_name("state.h"),
    _COMMON / "matmul.h",
    _COMMON / "vector_math.h",
]
_FIRST_ROW = 2


class Cores:
    """Makes the workers of one design, which share their kernels."""

    def __init__(self, tiling: Tiling) -> None:
        self._tiling = tiling
        rows = tiling.tiles * TILE_ROWS
        self.state_type = array_type(tiling.state_floats, np.float32)
        self._buffer_types = {
            "settings": array_type(tiling.settings_words, np.int32),
            "queries": array_type(rows * tiling.problem.head_dim),
            "scores": array_type(rows * tiling.block, np.float32),
            "weights": array_type(rows * tiling.block),
        }
        self._kernels = self._declare_kernels()

    def worker(self, team: Team, core: int, fifos: list[Any], finishes: bool) -> Any:
        """`fifos` are the keys, the values, the output and, if any, the neighbour's sums.

        The output of a core that does not finish its rows is its state.
        """
        types = self._buffer_types | ({"state": self.state_type} if finishes else {})
        buffers = {kind: Buffer(types[kind], name=f"{team.name}_{core}_{kind}") for kind in types}
        spans = self._tiling.spans(team.split)
        if len(set(spans)) > 1:
            table = np.zeros((self._tiling.table_words // 2, 2), np.int32)
            table[: len(spans)] = [(span.start, len(span)) for span in spans]
            buffers["spans"] = Buffer(initial_value=table, name=f"{team.name}_{core}_spans")

        def body(fifos: list[Any], memory: list[Any], kernels: list[Any]) -> None:
            own = dict(zip(buffers, memory, strict=True))
            self._run(team, core, fifos, own, dict(zip(self._kernels, kernels, strict=True)))

        column, row = divmod(core, CORES_PER_COLUMN)
        return Worker(
            body,
            [fifos, list(buffers.values()), list(self._kernels.values())],
            tile=Tile(team.first_column + column, _FIRST_ROW + row),
            stack_size=STACK_BYTES,
        )

    def _run(
        self, team: Team, core: int, fifos: list[Any], own: dict[str, Any], call: dict[str, Any]
    ) -> None:
        tiling, problem = self._tiling, self._tiling.problem
        keys, values, output, *neighbours = fifos
        settings, queries, scores, weights = (own[kind] for kind in self._buffer_types)
        head_slices, finishes = problem.head_dim // tiling.head_slice, "state" in own

        def attend(state: Any) -> None:
            for index in range_(head_slices):
                call["add_scores"](keys.acquire(1), settings, queries, scores, index)
                keys.release(1)
            if problem.capped:
                call["cap"](settings, scores)
            if problem.bias_heads:
                joined = values.acquire(1)
                call["add_bias"](joined, settings, scores, core)
                call["weigh"](settings, state, scores, weights)
                call["add_values"](joined, settings, weights, state, 0)
                values.release(1)
                return
            call["weigh"](settings, state, scores, weights)
            for index in range_(problem.value_dim // tiling.value_slice):
                call["add_values"](values.acquire(1), settings, weights, state, index)
                values.release(1)

        def span_of(job: Any) -> tuple[Any, Any]:
            if "spans" not in own:
                span = tiling.spans(team.split)[0]
                return span.start, len(span)
            entry = job % tiling.sheet_jobs // tiling.jobs_per_span
            return own["spans"][entry, 0], own["spans"][entry, 1]

        for part in range_(tiling.header_parts):
            call["set_up"](keys.acquire(1), settings, scores, part, problem.header_words)
            keys.release(1)
        for job in range_(team.jobs.start, team.jobs.stop):
            state = own["state"] if finishes else output.acquire(1)
            call["start_job"](settings, state, job, core, int(finishes))
            for block in range_(tiling.query_blocks):
                for index in range_(head_slices):
                    call["take_queries"](keys.acquire(1), settings, queries, block, index, core)
                    keys.release(1)
            first, count = span_of(job)
            for block in range_(count):
                call["start_block"](settings, first, block)
                attend(state)
            for neighbour in neighbours:
                call["merge"](neighbour.acquire(1), settings, state)
                neighbour.release(1)
            if finishes:
                for tile in range_(tiling.tiles):
                    call["finish_tile"](state, output.acquire(1), tile)
                    output.release(1)
            else:
                output.release(1)

    def _declare_kernels(self) -> dict[str, Any]:
        tiling, problem = self._tiling, self._tiling.problem
        keys, values = array_type(tiling.key_object), array_type(tiling.value_object)
        settings, queries, scores, weights = self._buffer_types.values()
        state, number = self.state_type, np.int32
        signatures = {
            "set_up": [keys, settings, scores, number, number],
            "start_job": [settings, state, number, number, number],
            "take_queries": [keys, settings, queries, number, number, number],
            "start_block": [settings, number, number],
            "add_scores": [keys, settings, queries, scores, number],
            "cap": [settings, scores],
            "add_bias": [values, settings, scores, number],
            "weigh": [settings, state, scores, weights],
            "add_values": [values, settings, weights, state, number],
            "merge": [state, settings, state],
            "finish_tile": [state, array_type(TILE_ROWS * problem.value_dim), number],
        }
        sizes = {
            "HEAD": problem.head_dim,
            "VALUE": problem.value_dim,
            "BLOCK": tiling.block,
            "HEAD_SLICE": tiling.head_slice,
            "VALUE_SLICE": tiling.value_slice,
        }
        return {
            name: ExternalFunction(
                f"attention_{name}",
                object_file_name="attention.o",
                source_file=str(_KERNEL),
                arg_types=arguments,
                include_dirs=[str(_KERNEL.parent), str(_COMMON)],
                compile_flags=[f"-D{macro}={size}" for macro, size in sizes.items()],
            )
            for name, arguments in signatures.items()
        }
