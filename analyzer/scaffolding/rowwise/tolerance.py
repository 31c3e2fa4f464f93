"""How close a generated operator must come to its reference in float64."""

from iron_analyze.scaffolding.tolerance import Tolerance

#: One-input functions, on every finite bfloat16: within either of these.
ULPS = 2
ABSOLUTE = 1e-6

#: Every operator, on random operands.
RELATIVE_L2 = 0.005
#: The same operands, element by element: a share of the element plus one of the typical result.
RELATIVE = 2.0**-7
OF_TYPICAL = 2.0**-9
ON_RANDOM_OPERANDS = Tolerance(RELATIVE_L2, RELATIVE, OF_TYPICAL)

#: Random operands are standard normal, and then the first whole one is changed in these ways.
WIDE = 4
OUTLIER = 64
LARGE_MEAN = 100
