"""Cuts the result into segments, and finds the pieces of the sources that each is built from.

A block is a few rows. All blocks are cut alike, so the tables of one serve them all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import LANES, balanced, ceil_div, round_up
from iron_analyze.operators.common.streams import WORD

#: The place that stands for the constant.
FILL = -1

# The shortest segment always fits, as each of its elements can have a piece to itself.
_SEGMENTS = [LANES << power for power in reversed(range(8))]
_PIECES = [LANES << power for power in range(6)]
# What L1 holds beside two each of the longest segment, table and piece.
_MOST_STAGED = 11 * 1024
# What a piece's call costs, as the number of elements that could arrive meanwhile.
_CALL_ELEMENTS = 128


class Rows(NamedTuple):
    """`widths` are the lengths of the sources' rows."""

    number: int
    widths: tuple[int, ...]


@dataclass(frozen=True)
class Segments:
    #: The rows of a block, and its elements in the result.
    height: int
    block: int
    #: Where in a block each segment starts. The last may overlap the one before.
    starts: Array
    piece: int
    #: For each segment and piece, which source it is from, and where in that source's block.
    sources: Array
    offsets: Array
    #: For each segment and element, its place among the pieces, or FILL.
    places: Array


def segmentations(places: Array, rows: Rows) -> Iterator[Segments]:
    """Those that fit a core, longest segments first."""
    for most in _SEGMENTS:
        height = _height(most, len(places), rows)
        # Sources are laid apart here, so that no piece spans two.
        bases = np.cumsum([0, *(round_up(height * w + 1, _PIECES[-1]) for w in rows.widths)])
        block = _block(places, rows.widths, height, bases)
        if height == rows.number:
            block = np.pad(block, (0, -len(block) % LANES), constant_values=FILL)
        length = balanced(len(block), min(most, len(block) // LANES * LANES), LANES)
        starts = np.minimum(np.arange(0, len(block), length), len(block) - length)
        wanted = np.lib.stride_tricks.sliding_window_view(block, length)[starts]
        ordered = np.sort(wanted, axis=1)
        counts = {piece: _firsts(ordered // piece).sum(axis=1).max() for piece in _PIECES}
        if fitting := [piece for piece in _PIECES if counts[piece] * piece <= _MOST_STAGED]:
            piece = min(fitting, key=lambda piece: counts[piece] * (piece + _CALL_ELEMENTS))
            found = _pieces(wanted, ordered // piece, piece, bases)
            yield Segments(height, len(block), starts, piece, *found)


def _height(most: int, width: int, rows: Rows) -> int:
    """Blocks start at whole words, and are whole vectors if a segment can hold so many rows."""
    unit = WORD if any(length % WORD for length in (width, *rows.widths)) else 1
    whole = math.lcm(unit, LANES // math.gcd(width, LANES))
    least = round_up(max(most // width, ceil_div(LANES, width)), unit)
    return min(most // width // whole * whole or least, rows.number)


def _block(places: Array, widths: tuple[int, ...], height: int, bases: Array) -> Array:
    ends, lengths = np.cumsum(widths), np.array(widths)
    source = np.searchsorted(ends, places, side="right")
    first_row = places + (bases[:-1] - ends + lengths)[source]
    every_row = first_row + np.arange(height)[:, None] * lengths[source]
    return np.where(places == FILL, FILL, every_row).ravel()


def _firsts(ordered: Array) -> Array:
    """Where each row has a number for the first time. FILL is not one."""
    is_first: Array = np.diff(ordered, axis=1, prepend=FILL) != 0
    return is_first


def _pieces(wanted: Array, numbers: Array, piece: int, bases: Array) -> tuple[Array, Array, Array]:
    """`numbers` are those of the pieces that each segment wants, in order and with repeats."""
    segment, column = np.nonzero(_firsts(numbers))
    used = numbers[segment, column]
    counts = np.bincount(segment, minlength=len(wanted))[:, None]
    before = counts.cumsum()[:, None] - counts
    # All segments take equally many pieces. One that needs fewer reads on past its last.
    slots = np.arange(max(counts.max(), 1))
    own = np.minimum(slots, np.maximum(counts - 1, 0))
    starts = np.append(used, 0)[before + own] * piece
    sources = np.searchsorted(bases, starts, side="right") - 1
    apart = bases[-1] // piece
    keys = np.arange(len(wanted))[:, None] * apart + wanted // piece
    slot = np.searchsorted(segment * apart + used, keys) - before
    places = np.where(wanted == FILL, FILL, slot * piece + wanted % piece)
    return sources, starts - bases[sources] + (slots - own) * piece, places
