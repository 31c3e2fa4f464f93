"""The design of conv3d; common/convolution makes the plan."""

from pathlib import Path
from typing import Any

from aie import iron
from aie.iron import CompileTime, In, Out

from iron_analyze.operators.common.plan import Plan
from iron_analyze.operators.common.product import build_design, source_files

KERNEL = Path(__file__).with_name("kernel.cc")


@iron.jit(source_files=source_files(KERNEL))
def conv3d(x: In, weight: In, y: Out, *, plan: CompileTime[Plan]) -> Any:
    return build_design(plan, KERNEL, by_text=True)
