"""Reductions, and the group norm, whose groups are too large to keep in a core."""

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
from iron_analyze.scaffolding.tiled.plans.general import general

_FOLDS = ("sum", "mean", "max", "min", "var", "std", "norm", "l2_norm", "logsumexp")


def reduce(operation: Operation) -> Use:
    found = operation.attributes
    function, inner = found["function"], found["inner"]
    if function not in _FOLDS:
        return general(operation)
    # A vector runs along whichever axis is contiguous in memory.
    along_rows = inner == 1
    shape = "[RESULTS][TERMS]" if along_rows else "[TERMS][RESULTS]"
    long, short = (512, 256, 128, 64, 32), (32, 16, 8, 4)
    stage = Stage(
        name="reduce",
        job="RESULTS results, with TERMS terms of each at each step",
        own=tile(
            "Terms",
            f"bfloat16 x{shape}",
            "int32_t terms // those of this step that are not padding",
            "int32_t width // the terms of all steps",
        ),
        state=tile("Partial", f"float partial{'[RESULTS][32]' if along_rows else '[2][RESULTS]'}"),
        out=tile("Results", "bfloat16 y[RESULTS]"),
        steps=sentences(
            function != "sum" and f"At step 0, set partial to where a {function} starts, if not 0.",
            f"Fold the real terms into partial, in float{', lane by lane' * along_rows}. "
            "Padding is zero.",
            f"At the last step, {'fold the lanes together and ' * along_rows}set y to the "
            f"{function}, as in reference.py.",
        ),
    )
    return Use(
        plan=Plan(
            layout="reduce",
            formula=f"the {function} along one axis",
            flow=ACCUMULATE,
            stages=(stage,),
            choices={"RESULTS": short, "TERMS": long}
            if along_rows
            else {"RESULTS": long, "TERMS": short},
            traits={"along_rows": along_rows, "function": function},
            exact=function in ("max", "min"),
            needs_functions=function not in ("sum", "mean", "max", "min"),
        ),
        extents={"RESULTS": found["rows"] if along_rows else inner, "TERMS": found["width"]},
        sizes={"outer": found["rows"] // inner, "inner": inner, "width": found["width"]},
        small={"outer": 150, "width": 600}
        if along_rows
        else {"outer": 3, "inner": 600, "width": 70},
        work=lambda outer, inner, width: ELEMENT_WORK * outer * inner * width,
        pinned=("function", *("inner",) * along_rows),
    )


def group_norm(operation: Operation) -> Use:
    found = operation.attributes
    batch, channels, *lengths = operation.inputs[0].shape
    measure = Stage(
        name="measure",
        job="the mean and spread of one group, with CHUNK of its values at each step",
        own=tile(
            "Values",
            "bfloat16 x[CHUNK]",
            "int32_t count // those of this step that are not padding",
            "int32_t total // the values of all steps",
            "float eps",
        ),
        state=tile("Moments", "float sums[32]", "float squares[32]", "float pivot"),
        out=tile("Statistics", "float mean", "float inverse_deviation"),
        steps=sentences(
            "At step 0, set pivot to x[0]. Sums about it do not cancel when the mean is large.",
            "Add the real x - pivot to sums, and their squares to squares, lane by lane.",
            "At the last step, with m = sum(sums) / total: mean = pivot + m, and "
            "inverse_deviation = 1 / sqrt(sum(squares) / total - m * m + eps).",
        ),
    )
    normalise = Stage(
        name="normalise",
        job="RUN values of each of CHANNELS channels, in one step",
        own=tile(
            "Runs",
            "bfloat16 x[CHANNELS][RUN]",
            "float mean[CHANNELS]",
            "float scale[CHANNELS] // inverse_deviation, times any weight",
            "float shift[CHANNELS]",
        ),
        out=tile("Results", "bfloat16 y[CHANNELS][RUN]"),
        steps=sentences("y = (x - mean) * scale + shift, in float, rounded once."),
    )
    return Use(
        plan=Plan(
            layout="group_norm",
            formula="(x - mean) / sqrt(variance + eps) * weight + bias, by groups of channels",
            flow=ACCUMULATE,
            stages=(measure, normalise),
            needs_functions=True,
            choices={"CHUNK": (4096, 1024, 256), "CHANNELS": (8,), "RUN": (512, 128, 32)},
            traits={"affine": found["affine"]},
        ),
        extents={"CHUNK": found["group_size"], "RUN": math.prod(lengths)},
        options={name: found[name] for name in ("groups", "eps")},
        sizes={
            "batch": batch,
            "groups": found["groups"],
            "per_group": channels // found["groups"],
            "length": math.prod(lengths),
        },
        small={"batch": 2, "length": 700, "per_group": 7},
        work=lambda **sizes: 2 * ELEMENT_WORK * math.prod(sizes.values()),
        pinned=("affine",),
    )
