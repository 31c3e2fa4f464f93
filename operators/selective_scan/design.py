"""The design that the recurrences share, around this folder's kernel."""

from pathlib import Path
from typing import Any

from aie import iron
from aie.iron import CompileTime, In, Out

from iron_analyze.operators.common.recurrence.design import build_design, source_files
from iron_analyze.operators.common.recurrence.tiling import Tiling

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=source_files(KERNEL))
def selective_scan(
    state: In, tiles: In, results: Out, new_state: Out, *, tiling: CompileTime[Tiling]
) -> Any:
    return build_design(tiling, KERNEL)
