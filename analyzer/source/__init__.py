"""Lists a model's layers from its source text, running none of it."""

from iron_analyze.source.scan import SourceScan, scan_source

__all__ = ["SourceScan", "scan_source"]
