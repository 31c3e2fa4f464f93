"""Compiles pointwise and row-wise layers to finished operators."""
