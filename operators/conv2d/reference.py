"""The definition of conv2d, which is that of a convolution of any rank."""

from iron_analyze.operators.common.convolution.reference import convolution as reference

__all__ = ["reference"]
