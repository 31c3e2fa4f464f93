"""Operators that are complete but for the kernel's body: a plan for each kind, and one design."""

from iron_analyze.scaffolding.tiled.tiling import Tiling, tiling_of

__all__ = ["Tiling", "tiling_of"]
