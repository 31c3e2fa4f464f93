"""Which operations the compiler takes. Light enough for a cached `check`."""

from collections.abc import Sequence

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.rowwise.conditioning import (
    passes_on_every_bfloat16,
    passes_on_random_operands,
)
from iron_analyze.scaffolding.rowwise.description import describe, obstacle, variants


def handles(operations: Sequence[Operation]) -> bool:
    """Whether one compiled operator can serve all of these. Its test decides how well."""
    return not any(map(obstacle, operations)) and len(variants(operations)) == 1


def closes_unaided(operation: Operation) -> bool:
    """Whether the operation compiles, and to an operator that is known to pass its test."""
    if obstacle(operation):
        return False
    description = describe([operation])
    if description.formula is None:
        return True
    if description.is_function_of_one and not passes_on_every_bfloat16(description.formula):
        return False
    return passes_on_random_operands(description.formula, description.main_operand)
