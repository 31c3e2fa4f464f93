"""As common/wiring.py, except that the memory tiles may keep x and send it twice."""

from collections.abc import Callable
from typing import Any

from aie import iron
from aie.iron import ObjectFifo, Program, Runtime

from iron_analyze.operators.common.streams import Flow
from iron_analyze.operators.common.wiring import _play, array_type, connect
from iron_analyze.operators.group_norm.tiling import Plan


def build_program(plan: Plan, make_worker: Callable[[int, list[Any]], Any]) -> Any:
    tables, x, y = flows = plan.flows()
    core_ends: dict[int, list[Any]] = {}
    host_ends = [
        connect(tables, "tables", False, core_ends),
        _connect_kept(plan, x, core_ends) if plan.kept else connect(x, "x", False, core_ends),
        connect(y, "y", True, core_ends),
    ]
    workers = [make_worker(*each) for each in core_ends.items()]

    def sequence(*arguments: Any) -> None:
        _play(flows, arguments[:-1], arguments[-1])

    runtime = Runtime(sequence, [*(array_type(flow.size) for flow in flows), host_ends])
    return Program(iron.get_current_device(), runtime, workers=workers).resolve_program()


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
