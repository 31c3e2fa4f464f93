"""RMSNorm with a weight, for wide rows."""

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.norms.operator import RowNorm
from iron_analyze.operators.rms_norm.design import rms_norm_design
from iron_analyze.operators.rms_norm.long_design import long_rms_norm_design


class RmsNorm(RowNorm):
    """x / sqrt(mean(x ** 2) + eps) * weight, along the last axis."""

    KIND, STATISTICS = "rms_norm", 1

    def __call__(self, x: Array, weight: Array) -> Array:
        return self._launch(__file__, (rms_norm_design, long_rms_norm_design), x, weight=weight)
