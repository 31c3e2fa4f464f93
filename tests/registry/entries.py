"""Small registry documents and operations."""

from iron_analyze.registry import Operation, load_kernels, match

ENTRY = {
    "name": "Mine",
    "kind": "pointwise",
    "formula": "softplus(x)",
    "devices": ["npu2"],
    "dtypes": ["bfloat16"],
    "evidence": "emulated",
    "source": "a test",
}


def document(**changes):
    entry = {key: value for key, value in (ENTRY | changes).items() if value is not None}
    return {"format": 1, "kernel": [entry]}


def arithmetic(formula, width=64, rows=16, **roles):
    operands = {name: "row" if name.startswith("w") else "full" for name in ("x", "y", "w", "w2")}
    attributes = {"formula": formula, "operands": operands | roles, "prepared": ["w", "w2"]}
    return Operation("pointwise", attributes | {"rows": rows, "width": width, "size": rows * width})


def matched(operation, *registries, device="npu2"):
    return match(operation, load_kernels(["iron", *registries]), device)
