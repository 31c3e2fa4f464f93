"""The tiling of a compiled operator, as a spec describes it."""

from collections.abc import Iterator, Sequence

from iron_analyze.emulator.devices import NPUS
from iron_analyze.operators.common.layout import LANES, STACK_BYTES, Layout, LongRows, Rows
from iron_analyze.registry import Operation
from iron_analyze.scaffolding.rowwise.cases import model_cases
from iron_analyze.scaffolding.rowwise.description import describe
from iron_analyze.scaffolding.rowwise.plan import Plan, plan
from iron_analyze.scaffolding.tiled.tiling import Tiling

_VALUE_BYTES = 2


def tiling_of(operations: Sequence[Operation], device: str) -> list[Tiling]:
    """The one launch that serves the first of `operations`."""
    chosen = plan(describe(operations))
    layout = _layout(chosen, NPUS[device].columns)
    buffers = {"tile": (layout.depth, layout.tile_size)}
    if isinstance(layout, LongRows):
        sizes = {"chunk": layout.result_size, "chunks per row": layout.chunks}
        buffers |= {"shared": (2, layout.shared_size), "result": (2, layout.result_size)}
    else:
        assert isinstance(layout, Rows)
        sizes = {"rows": layout.rows, "padded width": layout.stride}
        sizes = sizes if chosen.style == "rows" else {"values": layout.result_size}
        buffers |= {"shared": (1, layout.shared_size), "result": (layout.depth, layout.result_size)}
    l1 = {f"{n} x {name}": n * size * _VALUE_BYTES for name, (n, size) in buffers.items() if size}
    return [
        Tiling(
            layout.columns * layout.cores,
            sizes | {"steps per core": layout.steps},
            _inputs(chosen),
            l1 | {"stack": STACK_BYTES},
            tuple(_steps(chosen)),
        )
    ]


def _layout(chosen: Plan, columns: int) -> Layout:
    case = model_cases(chosen.description)[0]
    shape_of = {
        "full": (case.repeats, case.groups, case.width),
        "tiled": (case.groups, case.width),
        "column": (case.repeats, case.groups, 1),
        "row": (case.width,),
        "scalar": (),
    }
    # RoPE's cosines and sines travel as one table.
    roles = ["full", "tiled"] if chosen.style == "rope" else [*chosen.description.roles.values()]
    shapes = [shape_of[role] for role in roles]
    if chosen.layout is LongRows:
        return LongRows(roles, shapes, columns, chosen.shared_passes)
    return chosen.layout(roles, shapes, columns)


def _inputs(chosen: Plan) -> tuple[str, str]:
    shared = [name for name, role in chosen.roles.items() if role in ("row", "scalar")]
    own = ", ".join(name for name in chosen.roles if name not in shared)
    first = f"The first input brings each core its own tiles, which hold pieces of {own}."
    if not shared:
        return first, "The second input is free."
    pace = "chunk by chunk" if chosen.layout is LongRows else "once per launch"
    return first, f"The second brings all cores the same {', '.join(shared)}, {pace}."


def _steps(chosen: Plan) -> Iterator[str]:
    if chosen.style == "rope":
        yield f"Load {LANES} pairs with their cosines and sines, and turn them in float32."
    else:
        for each in chosen.program.statistics:
            yield f"Pass over the row for its {each.name.replace('_', ' ')}, in float32."
        yield f"Work out the result {LANES} values at a time, in float32."
    yield "Round once to bfloat16, to the nearest even value, and store."
