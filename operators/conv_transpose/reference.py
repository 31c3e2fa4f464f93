"""The definition of conv_transpose."""

from iron_analyze.operators.common.convolution.reference import transposed_convolution as reference

__all__ = ["reference"]
