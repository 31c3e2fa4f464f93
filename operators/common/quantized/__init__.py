"""Quantised matrices: their formats, their tiles, and the layouts of checkpoints."""
