"""Shares segments and blocks among the cores, and routes their pieces and tables to them."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.dealing import even_runs
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    LANES,
    Machine,
    balanced,
    ceil_div,
    round_up,
)
from iron_analyze.operators.common.streams import Flow, Stream
from iron_analyze.operators.rearrange.routes import RoutedFlow, joined, repeated
from iron_analyze.operators.rearrange.segments import Rows, Segments, segmentations
from iron_analyze.operators.rearrange.tables import tables_for

# Shorter segments than the longest may need fewer transfers.
_LENGTHS_TRIED = 2


class Share(NamedTuple):
    """For each of a column's segments, its cores take a block each in every round."""

    segments: range
    rounds: range
    cores: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    shares: tuple[Share, ...]
    sources: RoutedFlow
    tables: Flow
    result: RoutedFlow
    #: The pieces of a segment, and `entries` and `spread` as in `Tables`.
    pieces: int
    entries: int
    spread: int


def source_starts(rows: Rows) -> list[int]:
    """Where each source lies in the buffer that they share, and where the last ends."""
    return [0, *itertools.accumulate(round_up(rows.number * w, LANES) for w in rows.widths)]


@functools.lru_cache(maxsize=16)
def plan_copy(places: bytes, rows: Rows, machine: Machine) -> tuple[Plan, Array]:
    """Also returns the tables. `places` are int64."""

    def seconds(option: tuple[Segments, tuple[Share, ...], RoutedFlow, RoutedFlow]) -> float:
        flows = option[2:]
        streams = [stream.elements for flow in flows for stream in flow.streams]
        transfers = sum(flow.legs.transfers for flow in flows)
        return machine.seconds(0, max(streams), sum(streams)) + machine.overhead_s(transfers, 0)

    options = []
    for cut in itertools.islice(
        segmentations(np.frombuffer(places, np.int64), rows), _LENGTHS_TRIED
    ):
        shares = _shares(len(cut.starts), ceil_div(rows.number, cut.height), machine.columns)
        sources = RoutedFlow.of(cut.piece, (_reads(cut, rows, share) for share in shares))
        result = RoutedFlow.of(cut.places.shape[1], (_writes(cut, share) for share in shares))
        options.append((cut, shares, sources, result))
    cut, shares, sources, result = min(options, key=seconds)
    words, entries, spread = tables_for(cut.places)
    size = words.shape[1]
    streams = (
        Stream(share.segments.start * size, ((len(share.segments) * size, 1),), (share.cores,))
        for share in shares
    )
    tables = Flow(size, tuple(streams))
    return Plan(shares, sources, tables, result, cut.offsets.shape[1], entries, spread), words


def _shares(segments: int, blocks: int, columns: int) -> tuple[Share, ...]:
    """The last round is filled up with blocks past the end."""
    cores = balanced(blocks, CORES_PER_COLUMN)
    rounds = ceil_div(blocks, cores)
    by_segment = min(
        range(columns, 0, -1),
        key=lambda parts: ceil_div(segments, parts) * ceil_div(rounds, columns // parts),
    )
    parts = itertools.product(
        even_runs(segments, by_segment), even_runs(rounds, columns // by_segment)
    )
    return tuple(
        Share(*part, tuple(column * CORES_PER_COLUMN + row for row in range(cores)))
        for column, part in enumerate(parts)
    )


def _reads(cut: Segments, rows: Rows, share: Share) -> list[Stream]:
    starts, legs = source_starts(rows), []
    for segment in share.segments:
        pieces = [
            _one_round(share, starts[source] + offset, cut.height * rows.widths[source], cut.piece)
            for source, offset in zip(
                cut.sources[segment].tolist(), cut.offsets[segment].tolist(), strict=True
            )
        ]
        legs += _every_round(share, joined(joined(pieces)))
    return joined(legs)


def _writes(cut: Segments, share: Share) -> list[Stream]:
    firsts = (
        _one_round(share, int(cut.starts[segment]), cut.block, cut.places.shape[1])
        for segment in share.segments
    )
    return joined([leg for first in firsts for leg in _every_round(share, [first])])


def _one_round(share: Share, offset: int, block: int, tile: int) -> Stream:
    """The same tile of consecutive blocks, one for each core."""
    return Stream(offset, ((len(share.cores), block), (tile, 1)), tuple(zip(share.cores)))


def _every_round(share: Share, legs: list[Stream]) -> list[Stream]:
    """`legs` are those of round 0."""

    def step(leg: Stream) -> int:
        cores, block = leg.loops[-2]
        return cores * block

    def in_round(number: int, leg: Stream) -> Stream:
        return leg._replace(offset=leg.offset + number * step(leg))

    if len(legs) == 1:
        return [repeated(in_round(share.rounds.start, legs[0]), len(share.rounds), step(legs[0]))]
    return [in_round(number, leg) for number in share.rounds for leg in legs]
