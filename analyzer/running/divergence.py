"""Finds the operation at which a converted model parts from its original."""

from contextlib import suppress
from dataclasses import replace

import torch

from iron_analyze.running import tasks
from iron_analyze.running.conversion import Conversion
from iron_analyze.running.execution import Tally
from iron_analyze.running.result import LEAST_COSINE, Divergence

#: Several times what rounding to bfloat16 and any operator's tolerance allow.
_FAULTY_ERROR = 0.05


def find_divergence(
    conversion: Conversion, original: torch.nn.Module, outcome: tasks.Outcome, cosine: float
) -> Divergence | None:
    """If need be, runs the model again with each operation also done on the CPU."""
    is_close = cosine >= LEAST_COSINE
    if conversion.tally.errors is None and (not is_close or _may_hide_a_fault(outcome)):
        conversion.tally = Tally(errors=[], on_progress=conversion.tally.on_progress)
        outcome.repeat(conversion.model)
    errors = conversion.tally.errors or []
    faults = [each for each in errors if each[2] > _FAULTY_ERROR]
    if not faults and (is_close or not errors):
        return None
    place, path, error = faults[0] if faults else max(errors, key=lambda each: each[2])
    found = Divergence(place.kind, path, place.kernel, min(error, 1e9), bool(faults))
    if not faults:
        # A few models do not run in bfloat16. In place, as nothing uses the original after this.
        with suppress(RuntimeError):
            rounded = outcome.repeat(original.to(torch.bfloat16))
            return replace(found, bfloat16_cosine=tasks.least_cosine(rounded, outcome.wanted))
    return found


def _may_hide_a_fault(outcome: tasks.Outcome) -> bool:
    """A cosine misses a wrong scale, and errors that are small beside an offset of all logits."""
    if outcome.found.shape[1] == 1:
        return True
    found, wanted = tasks.without_ruled_out(outcome.found, outcome.wanted)
    found, wanted = (rows - rows.mean(1, keepdim=True) for rows in (found, wanted))
    return bool(((found - wanted).norm(dim=1) > _FAULTY_ERROR * wanted.norm(dim=1)).any())
