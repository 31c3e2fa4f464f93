"""Which kernel serves which operation on which device."""

from iron_analyze.registry.kernel import Kernel, Limit
from iron_analyze.registry.loading import RegistrySource, load_kernels
from iron_analyze.registry.matcher import match
from iron_analyze.registry.operation import Operation, Tensor
from iron_analyze.registry.schema import RegistryError
from iron_analyze.registry.trial import Match, Status

__all__ = [
    "Kernel",
    "Limit",
    "Match",
    "Operation",
    "RegistryError",
    "RegistrySource",
    "Status",
    "Tensor",
    "load_kernels",
    "match",
]
