"""Finds the supported model that could stand in for another."""

import math
from collections.abc import Iterable

from iron_analyze.surveying.entry import Entry

#: A model with less than this share of its traits in common is no match.
LEAST_IN_COMMON = 0.6
_FAMILY_LETTERS = 4
#: Both models have each of these, or neither has.
_DEFINING_TRAITS = frozenset({"attention", "attention causal", "embedding", "conv2d", "conv3d"})


def most_similar(entry: Entry, candidates: Iterable[Entry]) -> str | None:
    """None rather than a poor match. Nothing is known of what a model that was not traced does."""
    if entry.scan != "trace":
        return None
    close = [other for other in candidates if other is not entry and _is_close(entry, other)]
    return max(close, key=lambda other: _likeness(entry, other)).name if close else None


def _is_close(first: Entry, second: Entry) -> bool:
    differences = set(first.traits).symmetric_difference(second.traits)
    same_job = first.generates == second.generates and not differences & _DEFINING_TRAITS
    return same_job and _in_common(first.traits, second.traits) >= LEAST_IN_COMMON


def _likeness(first: Entry, second: Entry) -> tuple[float, bool, float]:
    """By what they compute and how they are built, then by family name, then by size."""
    shared = _in_common(first.traits, second.traits) + _in_common(first.layers, second.layers)
    family = first.type[:_FAMILY_LETTERS] == second.type[:_FAMILY_LETTERS]
    apart = abs(math.log((first.parameters or 1) / (second.parameters or 1)))
    return shared, family, -apart


def _in_common(first: list[str], second: list[str]) -> float:
    return len({*first} & {*second}) / max(len({*first, *second}), 1)
