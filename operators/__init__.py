"""Bundled AIE operators, a folder each; they make up the `bundled` registry."""
