"""The source scan: which layers a config would build, and what each of them calls."""

import gc
from dataclasses import dataclass

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry.operation import Operation


@dataclass(frozen=True)
class SourceScan:
    """The layers found by reading. No operation in it has shapes, so none can be matched."""

    architecture: str
    operations: tuple[Operation, ...]
    notes: tuple[str, ...]


def scan_source(source: ModelSource) -> SourceScan:
    """List the layers of custom code, or of a type that transformers ships, without running it."""
    # Syntax trees are many small objects that all stay alive: collecting only costs time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        # This brings in libcst, whose import takes as long as a cached check.
        from iron_analyze.source.inventory import take_inventory

        return SourceScan(*take_inventory(source))
    finally:
        if was_collecting:
            gc.enable()
