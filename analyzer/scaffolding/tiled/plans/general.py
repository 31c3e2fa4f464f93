"""Any other operation: all of the inputs that a tile of output can depend on stream past it."""

import math
from collections.abc import Iterable, Sequence

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Operation, Tensor
from iron_analyze.registry.formula import parse, reads_whole_rows
from iron_analyze.registry.kinds import KINDS
from iron_analyze.scaffolding.tiled.plan import (
    ELEMENT_WORK,
    HOLD,
    MAP,
    TYPES,
    Plan,
    Stage,
    Use,
    sentences,
    tile,
)

#: Kinds that change one axis and keep those before it apart, such as a pad or a top-k.
_ALONG_AN_AXIS = ("copy", "select", "resample", "fft", "max_pool", "avg_pool")
#: Kinds whose results are elements of their inputs.
_MOVING = ("copy", "gather", "select")
_LENGTHS = (4096, 2048, 1024, 512, 256, 128, 64, 32)


def general(operation: Operation) -> Use:
    if not operation.inputs or not operation.outputs or operation.kind not in KINDS:
        raise IronAnalyzeError(
            f"the {operation.kind} of {operation.layer} has no operands that tiles could carry",
            "leave it on the CPU",
        )
    if operation.kind == "embedding":
        raise IronAnalyzeError(
            f"{operation.layer} looks rows up in a table, which is too large to stream past a core",
            "leave it to the host, or to the kernel that `check` names",
        )
    inputs, outputs = _named("x", operation.inputs), _named("y", operation.outputs)
    return _streamed(operation, inputs, outputs, _slices(operation))


def formula(operation: Operation) -> Use:
    """Arithmetic that the row-wise compiler does not take, such as a sine."""
    found = operation.attributes
    rows, width = found["rows"], found["width"]
    dtypes = [tensor.dtype for tensor in operation.inputs]
    if len(dtypes) != len(found["operands"]):
        dtypes = ["bfloat16"] * len(found["operands"])
    inputs = {
        name: Tensor((rows, width), dtype)
        for name, dtype in zip(found["operands"], dtypes, strict=True)
    }
    result = Tensor((rows, width), operation.outputs[0].dtype)
    if reads_whole_rows(parse(found["formula"])):
        return _streamed(operation, inputs, {"result": result}, rows)
    stage = Stage(
        name="compute",
        job="CHUNK elements at each step",
        own=tile("Operands", *(f"{_c_type(t)} {name}[CHUNK]" for name, t in inputs.items())),
        out=tile("Results", f"{_c_type(result)} result[CHUNK]"),
        steps=sentences(f"For each element, result = {found['formula']}."),
    )
    return Use(
        plan=Plan(
            layout="elementwise",
            formula=found["formula"],
            flow=MAP,
            stages=(stage,),
            choices={"CHUNK": _LENGTHS},
            traits={"inputs": {name: _numpy_type(t) for name, t in inputs.items()}},
            needs_functions=True,
        ),
        extents={"CHUNK": -(-rows * width // 4)},
        sizes={"rows": rows, "width": width},
        small={"rows": 37, "width": 1001},
        work=lambda rows, width: 4 * ELEMENT_WORK * rows * width,
    )


def _streamed(
    operation: Operation, inputs: dict[str, Tensor], outputs: dict[str, Tensor], slices: int
) -> Use:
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
    return Use(
        plan=Plan(
            layout="general",
            formula=str(operation.attributes.get("formula") or _function(operation)),
            flow=HOLD,
            exact=operation.kind in _MOVING,
            needs_functions=operation.kind not in _MOVING,
            stages=(stage,),
            choices={"PIECE": _LENGTHS, "CHUNK": _LENGTHS},
            traits={
                "slices": slices,
                "complex": [name for name, t in (inputs | outputs).items() if "complex" in t.dtype],
                "index_limit": _index_limit(operation),
                "inputs": {name: (_numpy_type(t), t.shape) for name, t in inputs.items()},
                "outputs": {name: (_numpy_type(t), t.shape) for name, t in outputs.items()},
            },
        ),
        extents={
            "PIECE": -(-_longest(outputs.values()) // slices // 4),
            "CHUNK": _longest(inputs.values()) // slices,
        },
        sizes={},
        work=lambda: 0,
        pinned=tuple(KINDS[operation.kind].attributes),
    )


def _function(operation: Operation) -> str:
    return str(operation.attributes.get("function") or operation.kind)


def _named(letter: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    """A complex number travels as two real ones."""
    return {
        f"{letter}{index + 1 if index else ''}": Tensor(
            each.shape + (2,) * ("complex" in each.dtype), each.dtype
        )
        for index, each in enumerate(tensors)
    }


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


def _longest(tensors: Iterable[Tensor]) -> int:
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


def _index_limit(operation: Operation) -> int:
    """The length of the axis that indices most likely run along: the one that they resize."""
    indexed = operation.inputs[0].shape
    for other in (operation.outputs[0], operation.inputs[-1]):
        for length, resized in zip(indexed, other.shape, strict=False):
            if length != resized:
                return length
    return min(indexed[1:] or indexed, default=1)
