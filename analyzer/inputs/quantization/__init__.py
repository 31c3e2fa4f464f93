"""How a checkpoint's weights are quantised, read from its config alone."""

from iron_analyze.inputs.quantization.methods import Quantization, read_quantization
from iron_analyze.inputs.quantization.names import Role
from iron_analyze.inputs.quantization.scheme import Scheme

__all__ = ["Quantization", "Role", "Scheme", "read_quantization"]
