"""Writes each segment's places in the form that kernel.cc works through fastest."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import LANES, round_up
from iron_analyze.operators.rearrange.segments import FILL

_MOVE = np.dtype([("from", np.uint16), ("to", np.uint16), ("lanes", np.uint32)])
# A move takes the room of so many places, and about their time.
_PLACES_PER_MOVE = _MOVE.itemsize // 2
_SPREADS = (1, 2, 4)


class Tables(NamedTuple):
    """A row of `words` has `entries` vector moves, or with a `spread` of 0 so many places."""

    words: Array
    entries: int
    spread: int


def tables_for(places: Array) -> Tables:
    """`places` is (segments, elements)."""
    segments, length = places.shape
    counts = {
        spread: int(_is_new(np.sort(_loads(places, spread))).reshape(segments, -1).sum(1).max())
        for spread in _SPREADS
    }
    spread = min(counts, key=counts.__getitem__)
    if counts[spread] * _PLACES_PER_MOVE > length:
        return Tables((places + LANES).astype(np.uint16).view(bfloat16), length, 0)
    count = round_up(counts[spread], LANES // _PLACES_PER_MOVE)
    return Tables(_moves(_loads(places, spread), count), count, spread)


def _loads(places: Array, spread: int) -> Array:
    """For each segment, vector and lane, where the load starts that brings its element."""
    by_vector = places.reshape(len(places), -1, LANES)
    starts = by_vector + LANES - np.arange(LANES) // spread
    return np.where(by_vector == FILL, 0, starts).astype(np.int32)


def _is_new(ordered: Array) -> Array:
    is_new: Array = np.diff(ordered, prepend=-1) != 0
    return is_new


def _moves(loads: Array, count: int) -> Array:
    lanes = np.argsort(loads)
    ordered = np.take_along_axis(loads, lanes, -1)
    is_new = _is_new(ordered)
    firsts = np.flatnonzero(is_new)
    moves = np.empty(len(firsts), _MOVE)
    moves["from"] = ordered.ravel()[firsts]
    moves["to"] = firsts % loads[0].size // LANES * LANES
    moves["lanes"] = np.bitwise_or.reduceat(1 << lanes.ravel(), firsts)
    # A segment that needs fewer moves than another repeats its last.
    counts = is_new.sum(axis=(1, 2))[:, None]
    own = np.minimum(np.arange(count), counts - 1)
    words: Array = moves[counts.cumsum()[:, None] - counts + own].view(bfloat16)
    return words
