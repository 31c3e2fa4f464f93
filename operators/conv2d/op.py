"""Convolutions over images."""

from iron_analyze.operators.common.convolution.operator import ConvolutionOperator
from iron_analyze.operators.conv2d.design import conv2d


class Conv2d(ConvolutionOperator):
    """x (batch, in, height, width), as torch.nn.functional.conv2d."""

    kind, rank, op_file, design = "conv2d", 2, __file__, conv2d
