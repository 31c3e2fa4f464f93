"""Any other operation: all of the inputs that a tile of output can depend on stream past it."""

import math
from collections.abc import Sequence

from iron_analyze.registry import Operation, Tensor
from iron_analyze.registry.kinds import KINDS
from iron_analyze.scaffolding.tiled.plan import HOLD, TYPES, Plan, Stage, Use, sentences, tile

#: Kinds that change one axis and keep those before it apart, such as a pad or a top-k.
_ALONG_AN_AXIS = ("copy", "select", "resample", "fft", "max_pool", "avg_pool")


def general(operation: Operation) -> Use:
    inputs, outputs = _named("x", operation.inputs), _named("y", operation.outputs)
    slices = _slices(operation)
    stage = Stage(
        name="compute",
        job="PIECE neighbouring elements of each output's slice, while the same slice of each "
        "input passes by, CHUNK elements at each step",
        own=tile(
            "Place",
            "int32_t slice",
            "int32_t first // the index, in the flattened slice, of this job's element 0",
        ),
        shared=tile("Inputs", *_members(inputs, "CHUNK", slices)),
        state=tile("Scratch", "float scratch[PIECE]"),
        out=tile("Results", *_members(outputs, "PIECE", slices)),
        steps=sentences(
            "The inputs hold the elements of the slice from step * CHUNK on, then zeros.",
            "Work out from reference.py which of them the results from first on depend on.",
            "Write those that are copies at once; build the others up in scratch.",
        ),
    )
    choices = (4096, 2048, 1024, 512, 256, 128, 64, 32)
    return Use(
        plan=Plan(
            layout="general",
            formula=str(operation.attributes.get("formula") or _function(operation)),
            flow=HOLD,
            needs_functions=operation.kind not in ("copy", "gather", "select"),
            stages=(stage,),
            choices={"PIECE": choices, "CHUNK": choices},
            traits={
                "slices": slices,
                "index_limit": min(
                    (n for t in operation.inputs for n in t.shape if n > 1), default=1
                ),
                "inputs": {name: (_numpy_type(t), t.shape) for name, t in inputs.items()},
                "outputs": {name: (_numpy_type(t), t.shape) for name, t in outputs.items()},
            },
        ),
        extents={
            "PIECE": -(-_longest(operation.outputs) // slices // 4),
            "CHUNK": _longest(operation.inputs) // slices,
        },
        sizes={},
        work=lambda: 0,
        pinned=tuple(KINDS[operation.kind].attributes),
    )


def _function(operation: Operation) -> str:
    return str(operation.attributes.get("function") or operation.kind)


def _named(letter: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"{letter}{index + 1 if index else ''}": each for index, each in enumerate(tensors)}


def _members(tensors: dict[str, Tensor], length: str, slices: int) -> list[str]:
    return [
        f"{_c_type(each)} {name}[{length}] // of {list(each.shape)}, "
        f"{math.prod(each.shape) // slices} to a slice"
        for name, each in tensors.items()
    ]


def _c_type(tensor: Tensor) -> str:
    if tensor.dtype in ("bool", "uint8"):
        return "uint8_t"
    return "int32_t" if "int" in tensor.dtype else "bfloat16"


def _numpy_type(tensor: Tensor) -> str:
    return TYPES[_c_type(tensor)][0]


def _longest(tensors: Sequence[Tensor]) -> int:
    return max(math.prod(tensor.shape) for tensor in tensors)


def _slices(operation: Operation) -> int:
    """The parts that do not depend on each other. Equal shapes tell nothing, so they give one."""
    if operation.kind not in _ALONG_AN_AXIS:
        return 1
    shapes = [tensor.shape for tensor in (*operation.inputs, *operation.outputs)]
    for axis, lengths in enumerate(zip(*shapes, strict=False)):
        if len(set(lengths)) > 1:
            return math.prod(shapes[0][:axis])
    return 1
