"""Matrix products: a column shares rows of x, and each core has its own columns of w."""

import math

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import (
    ACCUMULATE,
    ELEMENT_WORK,
    Plan,
    Stage,
    Use,
    sentences,
    tile,
)

#: Tiles are made of the blocks of aie::mmul<4, 8, 8>, which both devices have.
BLOCKS_OF_X = "[ROWS / 4][DEPTH / 8][4][8]"
BLOCKS_OF_W = "[DEPTH / 8][COLUMNS / 8][8][8]"
BLOCKS_OF_Y = "[ROWS / 4][COLUMNS / 8][4][8]"
BLOCK_CHOICES = {"ROWS": (64, 32, 16, 8, 4), "DEPTH": (128, 64, 32, 8), "COLUMNS": (64, 32, 16, 8)}
MULTIPLY_BLOCKS = (
    "For each 4 x 8 block of sums that holds real rows, add the products of its blocks of x and "
    "w, with aie::mmul<4, 8, 8, bfloat16, bfloat16>."
)


def matmul(operation: Operation) -> Use:
    found = operation.attributes
    has_bias = bool(found.get("bias"))
    rows, depth, columns = (found[name] for name in ("rows", "in_features", "out_features"))
    stage = Stage(
        name="multiply",
        job="ROWS x COLUMNS results, with DEPTH terms of their sums at each step",
        own=tile("Weights", f"bfloat16 w{BLOCKS_OF_W}", has_bias and "float bias[COLUMNS]"),
        shared=tile("Rows", f"bfloat16 x{BLOCKS_OF_X}", "int32_t rows // those not padding"),
        state=tile("Sums", f"float sums{BLOCKS_OF_Y}"),
        out=tile("Product", f"bfloat16 y{BLOCKS_OF_Y}"),
        steps=sentences(
            MULTIPLY_BLOCKS, f"At the last step, y = sums{' + bias' * has_bias}, rounded once."
        ),
    )
    return Use(
        plan=Plan(
            layout="matmul",
            formula=f"x @ w{' + bias' * has_bias}",
            flow=ACCUMULATE,
            stages=(stage,),
            choices=BLOCK_CHOICES,
            traits={"bias": has_bias},
        ),
        extents={"ROWS": rows, "DEPTH": depth, "COLUMNS": columns},
        sizes={
            "matrices": found.get("batch") or 1,
            **{name: found[name] for name in ("rows", "out_features", "in_features")},
        },
        small={"matrices": 2, "rows": 70, "out_features": 300, "in_features": 150},
        work=lambda matrices, rows, out_features, in_features: (
            matrices * math.prod(n + ELEMENT_WORK for n in (rows, in_features, out_features))
        ),
        optional=("batch",),
    )
