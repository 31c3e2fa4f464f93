"""The design of avg_pool, which common/pooling builds."""

from pathlib import Path
from typing import Any

from aie import iron
from aie.iron import CompileTime, In, Out

from iron_analyze.operators.common.pooling.design import build_design
from iron_analyze.operators.common.pooling.tiling import Plan
from iron_analyze.operators.common.product import source_files

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=source_files(KERNEL))
def avg_pool(tables: In, x: In, y: Out, *, plan: CompileTime[Plan]) -> Any:
    return build_design(plan, KERNEL, neutral=0.0)
