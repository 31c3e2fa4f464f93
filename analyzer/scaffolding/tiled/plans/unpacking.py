"""Dequantisation: each tile of codes travels packed, with its own scales."""

import math

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import ELEMENT_WORK, MAP, Plan, Stage, Use, sentences, tile

_NARROWEST_TILE = 128


def dequantize(operation: Operation) -> Use:
    found = operation.attributes
    bits, has_zeros, code = found["bits"], found["zero_point"], found["format"]
    per_byte = max(8 // (1 << (bits - 1).bit_length()), 1)
    height, width = found["block"] or (1, found["group_size"])
    if code.startswith("int"):
        decode = f"Subtract {'its zero' if has_zeros else 1 << (bits - 1)} from each unsigned code."
    else:
        decode = f"Turn each {code} code into its value, as reference.py does."
    stage = Stage(
        name="dequantize",
        job="ROWS x COLUMNS weights at each step",
        own=tile(
            "Codes",
            f"uint8_t codes[ROWS][COLUMNS{f' / {per_byte}' * (per_byte > 1)}]",
            "float scales[ROWS][GROUPS] // one for each GROUP neighbouring weights",
            has_zeros and "float zeros[ROWS][GROUPS]",
        ),
        out=tile("Weights", "bfloat16 y[ROWS][COLUMNS]"),
        steps=sentences(
            per_byte > 1 and f"Unpack the {per_byte} codes of each byte, the lowest bits first.",
            decode,
            "Multiply by the group's scale, and round once to y.",
        ),
    )
    *stack, _ = operation.outputs[0].shape
    return Use(
        plan=Plan(
            layout="dequantize",
            formula="(value(code) - zero) * scale",
            flow=MAP,
            stages=(stage,),
            choices={"ROWS": (16, 8), "COLUMNS": (512, 256, _NARROWEST_TILE)},
            derived={"GROUPS": "COLUMNS // GROUP"},
            traits={
                "format": code,
                "bits": bits,
                "per_byte": per_byte,
                "zeros": has_zeros,
                "height": height,
                "width": width,
            },
            exact=True,
        ),
        constants={"GROUP": math.gcd(width or 0, _NARROWEST_TILE)},
        extents={"COLUMNS": found["in_features"]},
        sizes={"rows": math.prod(stack), "columns": found["in_features"]},
        small={"rows": 2 * height + 70, "columns": 640 if 640 % (width or 1) == 0 else 3 * width},
        work=lambda rows, columns: 2 * ELEMENT_WORK * rows * columns,
        pinned=("method", "format", "bits", "group_size"),
    )
