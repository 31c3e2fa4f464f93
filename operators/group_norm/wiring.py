"""The common wiring, except that the memory tiles may keep x and send it twice."""

from collections.abc import Callable
from typing import Any

from aie.iron import ObjectFifo

from iron_analyze.operators.common import wiring
from iron_analyze.operators.common.streams import Flow
from iron_analyze.operators.common.wiring import array_type
from iron_analyze.operators.group_norm.tiling import Plan


def build_program(plan: Plan, make_worker: Callable[[int, list[Any]], Any]) -> Any:
    tables, x, y = plan.flows()

    def connect_input(flow: Flow, name: str, is_output: bool, ends: dict[int, list[Any]]) -> Any:
        if flow is x and plan.kept:
            return _connect_kept(plan, x, ends)
        return wiring.connect(flow, name, is_output, ends)

    return wiring.build_program([tables, x], y, make_worker, connect_input)


def _connect_kept(plan: Plan, x: Flow, core_ends: dict[int, list[Any]]) -> list[Any]:
    """A tile of the flow is all of a core's pieces, which it takes one by one."""
    host_ends = []
    for index, stream in enumerate(x.streams):
        count = len(stream.cores)
        trunk = ObjectFifo(array_type(count * x.tile), depth=plan.kept, name=f"x_{index}")
        branches = trunk.cons().split(
            [part * x.tile for part in range(count)],
            obj_types=[array_type(plan.padded_piece)] * count,
            depths=[x.depth] * count,
            repeat_counts=[2] * count,
        )
        for branch, (core,) in zip(branches, stream.cores, strict=True):
            core_ends[core].append(branch.cons())
        host_ends.append(trunk.prod())
    return host_ends
