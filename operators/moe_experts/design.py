"""The products of several experts in one launch, and the weighted sum of each token's results.

Each expert's matrix is a tensor of its own. The host passes the chosen ones, so the choice is no
part of a design, and the other experts are never read.
"""

from pathlib import Path
from typing import Any

import numpy as np
from aie import iron
from aie.iron import CompileTime, In, Out
from aie.iron.controlflow import range_

from iron_analyze.operators.common.grouped.design import Job, build_product
from iron_analyze.operators.common.product import kernel_function, source_files
from iron_analyze.operators.common.wiring import array_type, build_program, placed_worker
from iron_analyze.operators.moe_experts.tiling import MATRICES, Weighing

KERNEL = Path(__file__).with_name("kernel.cc")


# fmt: off
@iron.jit(source_files=source_files(KERNEL))
def expert_products(
    x: In, w0: In, w1: In, w2: In, w3: In, w4: In, w5: In, w6: In,
    w7: In, w8: In, w9: In, w10: In, w11: In, w12: In, w13: In, y: Out,
    *, job: CompileTime[Job], flags: CompileTime[tuple[str, ...]],
) -> Any:
    return build_product(job, KERNEL, flags, MATRICES)
# fmt: on


@iron.jit(source_files=source_files(KERNEL))
def weighted_sums(tiles: In, y: Out, *, weighing: CompileTime[Weighing]) -> Any:
    inputs, outputs = weighing.flows
    types = [array_type(inputs.tile), array_type(outputs.tile), np.int32, np.int32, np.int32]
    function = kernel_function(KERNEL.with_name("weigh.cc"), "weigh", types)

    def body(ends: list[Any], weigh: Any) -> None:
        for _ in range_(weighing.steps):
            weigh(*[end.acquire(1) for end in ends], weighing.rows, weighing.head, weighing.length)
            for end in ends:
                end.release(1)

    return build_program(
        [inputs], outputs, lambda core, ends: placed_worker(core, body, [ends, function])
    )
