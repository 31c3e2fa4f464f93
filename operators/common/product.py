"""The design that `linear` and the convolutions share: every core follows one Plan."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from aie.iron import Buffer, ExternalFunction
from aie.iron.controlflow import range_

from iron_analyze.operators.common.plan import LANES, Loop, Plan, round_up
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker

_COMMON = Path(__file__).parent


def source_files(kernel: Path) -> list[Path]:
    """The files whose change must rebuild a design."""
    folders = kernel.parent, _COMMON
    sources = (path for each in folders for kind in ("*.cc", "*.h") for path in each.rglob(kind))
    return [*sorted(sources), Path(__file__), _COMMON / "wiring.py"]


def kernel_function(
    kernel: Path, name: str, types: list[Any], flags: Sequence[str] = (), by_text: bool = False
) -> Any:
    """`by_text` lets operators whose kernels read the same share one build."""
    source = {"source_string": kernel.read_text()} if by_text else {"source_file": str(kernel)}
    return ExternalFunction(
        name,
        f"{kernel.parent.name}_{kernel.stem}.o",
        arg_types=types,
        include_dirs=[str(_COMMON)],
        compile_flags=list(flags),
        **source,
    )


def build_design(plan: Plan, kernel: Path, by_text: bool = False) -> Any:
    """`kernel` defines `stage`, `multiply` and `finish`, or for a plan with no sums, `whole`."""
    settings = np.zeros(round_up(len(plan.settings), LANES // 2), np.int32)
    settings[: len(plan.settings)] = np.array(plan.settings).astype(np.int32)
    x, w, y = (array_type(flow.tile) for flow in plan.flows)
    own = [array_type(settings.size, np.int32), array_type(round_up(plan.scratch, LANES))]
    cursor = [np.int32] * len(plan.cursors[0])
    if plan.sums:
        own.append(array_type(plan.sums, np.float32))
        signatures = {"stage": [x, *cursor], "multiply": [w, np.int32, np.int32], "finish": [y]}
    else:
        signatures = {"whole": [x, w, y, *cursor]}
    flags = ["-DAIE_API_EMULATE_BFLOAT16_MMUL_WITH_BFP16"] * plan.bfp16
    flags += ["-DWHOLE_TILES"] * (not plan.sums)
    functions = [
        kernel_function(kernel, name, [*own, *types], flags, by_text)
        for name, types in signatures.items()
    ]

    def make_worker(core: int, ends: list[Any]) -> Any:
        def body(ends: list[Any], buffers: list[Any], functions: list[Any]) -> None:
            make_tile = _tile_in_steps if plan.sums else _whole_tile
            _nest(
                plan.tile_loops,
                plan.cursors[core],
                lambda cursor: make_tile(plan, ends, buffers, functions, cursor),
            )

        buffers = [Buffer(own[0], initial_value=settings), *map(Buffer, own[1:])]
        return placed_worker(core, body, [ends, buffers, functions])

    return build_program([plan.inputs, plan.weights], plan.outputs, make_worker)


def _nest(loops: Sequence[Loop], cursor: Sequence[Any], body: Callable[[Any], None]) -> None:
    if not loops:
        body(cursor)
    elif loops[0].rounds == 1:
        _nest(loops[1:], cursor, body)
    else:
        for index in range_(loops[0].rounds):
            pairs = zip(cursor, loops[0].moves, strict=True)
            _nest(loops[1:], [index * move + at if move else at for at, move in pairs], body)


def _tile_in_steps(
    plan: Plan, ends: list[Any], buffers: list[Any], functions: list[Any], cursor: Sequence[Any]
) -> None:
    inputs, weights, outputs = ends
    stage, multiply, finish = functions

    def chunk(cursor: Sequence[Any]) -> None:
        multiply(*buffers, weights.acquire(1), *cursor)
        weights.release(1)

    def step(cursor: Sequence[Any]) -> None:
        stage(*buffers, inputs.acquire(1), *cursor)
        inputs.release(1)
        _nest([Loop(plan.chunks, (0, 1))], (cursor[0], 0), chunk)

    _nest(plan.step_loops, cursor, step)
    finish(*buffers, outputs.acquire(1))
    outputs.release(1)


def _whole_tile(
    plan: Plan, ends: list[Any], buffers: list[Any], functions: list[Any], cursor: Sequence[Any]
) -> None:
    (whole,) = functions
    whole(*buffers, *[end.acquire(1) for end in ends], *cursor)
    for end in ends:
        end.release(1)
