"""Stands in for the `aie` package of mlir-aie 1.4: records a design, and runs nothing."""
