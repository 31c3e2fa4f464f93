"""How close an operator must come to its reference on random operands."""

from typing import NamedTuple


class Tolerance(NamedTuple):
    relative_l2: float
    #: An element may be off by this share of itself, plus `of_typical` of the root mean square.
    relative: float
    of_typical: float

    def __str__(self) -> str:
        typical = self.of_typical and f" plus 1/{1 / self.of_typical:g} of the root mean square"
        return (
            f"A relative L2 error of at most {100 * self.relative_l2:.2g}% against "
            f"`reference.py` on random operands, and each element within 1/{1 / self.relative:g} "
            f"of its value{typical or ''}."
        )
