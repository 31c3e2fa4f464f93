"""What one launch of an operation asks of the device, in the terms of the emulator's cost model."""

from collections.abc import Mapping
from typing import Any

from iron_analyze.emulator.devices import CORE_ROWS, Npu
from iron_analyze.emulator.timing import Workload
from iron_analyze.registry import Operation

#: Per core and cycle, from the cycles that mlir-aie publishes for its 64x32x64 bf16 tile.
MATRIX_MACS = {"npu1": 64 * 32 * 64 / 1881, "npu2": 64 * 32 * 64 / 5713}
#: From upstream's one timed attention, on npu2, where the softmax sets the pace.
_ATTENTION_MACS = 6.3
#: From its published 788 cycles for a 32x256 matrix times a vector.
_VECTOR_MACS = 32 * 256 / 788
#: From its published 438 cycles for the five steps of an RMSNorm over 1,024 elements.
_ELEMENT_STEPS = 5 * 1024 / 438

_PRODUCTS = frozenset(
    {"linear", "matmul", "conv1d", "conv2d", "conv3d", "conv_transpose", "moe_experts"}
)
_TILE = 64
_FEW_ROWS = 8
_BF16 = 2


def workload(operation: Operation, npu: Npu) -> Workload:
    """The work is taken to be shared evenly by all cores, and the traffic by all columns."""
    sizes, moved = operation.attributes, operation.bytes
    flops = useful_flops(operation)
    if operation.kind in _PRODUCTS and not _is_matrix_times_vector(operation):
        cycles = flops / 2 / MATRIX_MACS[npu.name]
        moved += _reread_bytes(sizes, npu) if "in_features" in sizes else 0
    elif operation.kind == "attention" and sizes["queries"] > _FEW_ROWS:
        cycles = flops / 2 / _ATTENTION_MACS
    elif operation.kind in (*_PRODUCTS, "attention", "moe_router"):
        cycles = flops / 2 / _VECTOR_MACS
    else:
        cycles = flops / _ELEMENT_STEPS
    return Workload(cycles / npu.cores, moved // npu.columns, moved, 3 * npu.columns)


def useful_flops(operation: Operation) -> float:
    """A fused attention skips the scores that its mask hides."""
    if operation.kind != "attention":
        return operation.flops
    sizes = operation.attributes
    queries, keys = sizes["queries"], sizes["keys"]
    reach = min(sizes["window"] or sizes["chunk"] or keys, keys)
    if sizes["causal"]:
        ramp = max(reach - (keys - queries), 0)
        visible = queries * reach - ramp * (ramp - 1) / 2
    else:
        visible = queries * min(reach * (2 if sizes["window"] else 1), keys)
    return float(operation.flops * visible / (queries * keys))


def _is_matrix_times_vector(operation: Operation) -> bool:
    """Each weight is then used too few times to fill a tile of the matrix unit."""
    return operation.flops <= _FEW_ROWS * operation.bytes


def _reread_bytes(sizes: Mapping[str, Any], npu: Npu) -> int:
    """The array works on one block of the result at a time, and rereads both inputs for each."""
    rows, inner, columns = sizes["rows"], sizes["in_features"], sizes["out_features"]
    again_left = (columns - 1) // (_TILE * npu.columns)
    again_right = (rows - 1) // (_TILE * len(CORE_ROWS))
    per_matrix = _BF16 * inner * (rows * again_left + columns * again_right)
    return int(per_matrix * (sizes.get("batch") or 1))
