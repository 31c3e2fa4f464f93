"""Finds the supported model that could stand in for another."""

import difflib
import math
from collections.abc import Iterable

from iron_analyze.surveying.entry import Entry

#: A model with less than this share of its traits in common is no match.
LEAST_IN_COMMON = 0.6
#: Types spelt at least this much alike are of one family, as mistral and mixtral are.
_LEAST_SPELLING = 0.6
#: Both models have each of these, or neither has.
_DEFINING_TRAITS = frozenset({"attention", "attention causal"})


def most_similar(entry: Entry, candidates: Iterable[Entry]) -> str | None:
    """None rather than a poor match. Nothing is known of what a model that was not traced does."""
    if entry.scan != "trace":
        return None
    close = [other for other in candidates if other is not entry and _is_close(entry, other)]
    return max(close, key=lambda other: _likeness(entry, other)).name if close else None


def _is_close(first: Entry, second: Entry) -> bool:
    differences = set(first.traits).symmetric_difference(second.traits)
    same_job = (first.generates, first.modalities) == (second.generates, second.modalities)
    alike = _in_common(first.traits, second.traits) >= LEAST_IN_COMMON
    return same_job and alike and not differences & _DEFINING_TRAITS


def _likeness(first: Entry, second: Entry) -> tuple[float, float]:
    """By what they compute, how they are built and what they are called, and then by size."""
    shared = _in_common(first.traits, second.traits) + _in_common(first.layers, second.layers)
    apart = abs(math.log((first.parameters or 1) / (second.parameters or 1)))
    return shared + _kinship(first.type, second.type) / 2, -apart


def _kinship(first: str, second: str) -> float:
    spelling = (
        difflib.SequenceMatcher(None, first, second).ratio() if first[:2] == second[:2] else 0
    )
    return spelling if spelling >= _LEAST_SPELLING else 0


def _in_common(first: list[str], second: list[str]) -> float:
    return len({*first} & {*second}) / max(len({*first, *second}), 1)
