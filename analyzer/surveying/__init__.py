"""Checks many models, to rank the kernels that are missing."""
