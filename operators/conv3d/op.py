"""Convolutions over volumes and video."""

from iron_analyze.operators.common.convolution.operator import ConvolutionOperator
from iron_analyze.operators.conv3d.design import conv3d


class Conv3d(ConvolutionOperator):
    """x (batch, in, depth, height, width), as torch.nn.functional.conv3d."""

    kind, rank, op_file, design = "conv3d", 3, __file__, conv3d
