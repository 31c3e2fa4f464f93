"""LayerNorm with a weight and an optional bias, for rows of any length."""

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.norms.operator import RowNorm
from iron_analyze.operators.layer_norm.design import layer_norm_design
from iron_analyze.operators.layer_norm.long_design import long_layer_norm_design


class LayerNorm(RowNorm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis."""

    KIND, STATISTICS = "layer_norm", 2

    def __call__(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        bias = np.zeros_like(weight) if bias is None else bias
        designs = layer_norm_design, long_layer_norm_design
        return self._launch(__file__, designs, x, weight=weight, bias=bias)
