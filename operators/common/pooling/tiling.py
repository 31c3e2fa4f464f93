"""Chooses a pool's tiles, and writes the table for each box."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.dealing import Share, deal, even_runs, flows_seconds, streams_for
from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    LANES,
    Machine,
    balanced,
    ceil_div,
    fits_core,
    round_up,
)
from iron_analyze.operators.common.pooling.boxes import Boxes, Cut, Part, strides
from iron_analyze.operators.common.pooling.steps import (
    Combine,
    Steps,
    scratch_sizes,
    table_size,
    ways,
)
from iron_analyze.operators.common.pooling.windows import Windows
from iron_analyze.operators.common.streams import WORD, Flow, Stream

# L1 holds a tile of inputs three times.
_LARGEST_TILE = 10_240
# How many of the largest counts of planes that fit are tried with each box.
_PLANE_COUNTS = 3


@dataclass(frozen=True)
class Plan:
    """For each box, a core takes a table, and then a tile in each of its column's `rounds`."""

    tables: Flow
    inputs: Flow
    outputs: Flow
    steps: Steps
    rounds: tuple[int, ...]


class Tiling(NamedTuple):
    axes: tuple[Windows, ...]
    inputs: Boxes
    outputs: Boxes
    parts: list[Part]
    steps: Steps

    def seconds(self, machine: Machine) -> float:
        """Takes every column to be as busy as the last."""
        last = self.parts[-1]
        boxes = math.prod(map(len, last.ranges))
        cycles = boxes * last.share.rounds * sum(step.cycles for step in self.steps)
        tensors = self.inputs, self.outputs
        flows = [Flow(each.tile, each.flow([last]).streams * len(self.parts)) for each in tensors]
        flows.append(self._table_flow())
        copied = sum(each.copied * each.tile * each.groups for each in tensors)
        copying_s = machine.overhead_s(0, copied * math.prod(self.inputs.counts))
        return flows_seconds(flows, machine, cycles) + copying_s

    def plan(self) -> Plan:
        flows = (each.flow(self.parts) for each in (self.inputs, self.outputs))
        rounds = tuple(part.share.rounds for part in self.parts)
        return Plan(self._table_flow(), next(flows), next(flows), self.steps, rounds)

    def _table_flow(self) -> Flow:
        """Columns that go through the same boxes share a stream."""
        size, streams = table_size(self.steps), []
        for ranges, parts in itertools.groupby(self.parts, lambda part: part.ranges):
            walks = list(zip(ranges, strides([*self.inputs.counts, size]), strict=False))
            loops = (*((len(each), step) for each, step in walks), (size, 1))
            cores = tuple(core for part in parts for core in part.share.cores)
            streams.append(Stream(sum(each.start * step for each, step in walks), loops, (cores,)))
        return Flow(size, tuple(streams))

    def tables(self) -> Array:
        tables = np.zeros((*self.inputs.counts, table_size(self.steps)), np.uint16)
        at = 0
        for axis, step in enumerate(each for each in self.steps if isinstance(each, Combine)):
            windows, starts = self.axes[axis], self.inputs.cuts[axis].starts
            # Results past the end repeat the last one.
            results = np.minimum(np.arange(len(starts) * step.results), len(windows) - 1)
            results, taps = results.reshape(len(starts), -1), np.arange(step.taps)
            inputs = (windows.firsts[results] - starts[:, None])[..., None] + taps * windows.step
            inputs = np.where(taps < windows.counts[results][..., None], inputs, -1)
            table = step.table(inputs, windows.divisors[results])
            np.moveaxis(tables, axis, -2)[..., at : at + step.table_size] = table
            at += step.table_size
        return tables


@functools.lru_cache
def choose_tiling(
    planes: int, axes: tuple[Windows, ...], averages: bool, machine: Machine
) -> Tiling | None:
    """None if a window is too large for a core."""
    values = math.prod(each.size for each in axes) + math.prod(map(len, axes))
    columns = streams_for(2 * planes * values, machine.columns)
    choices = [list(_cuts(each, is_last=each is axes[-1])) for each in axes]
    tilings = (
        tiling
        for cuts in itertools.product(*choices)
        for tiling in itertools.islice(
            _tilings(planes, axes, cuts, averages, columns), _PLANE_COUNTS
        )
    )
    return min(tilings, key=lambda tiling: tiling.seconds(machine), default=None)


def _cuts(windows: Windows, is_last: bool) -> Iterator[tuple[Cut, Cut]]:
    """Of the inputs and the results. Divisors spare the host a copy; other sizes ensure a fit."""
    count, ends = len(windows), windows.ends
    sizes = range(1, min(count, _LARGEST_TILE) + 1)
    divisors = {(size - 1).bit_length(): size for size in sizes if count % size == 0}
    for power in range((sizes[-1] - 1).bit_length() + 1):
        size = divisors.get(power) or balanced(count, 1 << power)
        firsts = np.arange(0, count, size)
        starts = np.minimum.reduceat(windows.anchors, firsts)
        extent = int((np.maximum.reduceat(ends, firsts) - starts).max())
        if size == count and windows.size < 2 * extent:
            starts, extent = firsts, windows.size
        elif is_last:
            extent = round_up(extent, WORD)
        yield Cut(windows.size, starts, extent), Cut(count, firsts, size)


def _tilings(
    planes: int,
    axes: tuple[Windows, ...],
    cuts: Sequence[tuple[Cut, Cut]],
    averages: bool,
    columns: int,
) -> Iterator[Tiling]:
    """Those with one shape of box that fit a core, from the most planes down."""
    before, after = zip(*cuts, strict=True)
    box, results = ([cut.extent for cut in each] for each in (before, after))
    taps = [each.taps for each in axes]
    for count in _plane_counts(planes, columns, _LARGEST_TILE // math.prod(box)):
        tiles = [count * math.prod(each) + LANES for each in (box, results)]
        fitting = [
            steps
            for steps in ways(count, box, results, taps, averages)
            if fits_core([*tiles, table_size(steps)] * 2, sum(scratch_sizes(steps)), 0, 0)
        ]
        if fitting:
            parts = _parts(ceil_div(planes, count), [len(cut.starts) for cut in after], columns)
            inputs = _placed(before, count, parts, all(cut.step is not None for cut in before))
            outputs = _placed(after, count, parts, all(cut.size % cut.extent == 0 for cut in after))
            steps = min(fitting, key=lambda steps: sum(step.cycles for step in steps))
            yield Tiling(axes, inputs, outputs, parts, steps)


def _plane_counts(planes: int, columns: int, most: int) -> list[int]:
    """Those that share the planes evenly, and whole words of them."""
    share = ceil_div(planes, columns * CORES_PER_COLUMN)
    limits = [1 << power for power in range(most.bit_length())] + [most] * bool(most)
    counts = {balanced(share, limit, multiple) for limit in limits for multiple in (1, WORD)}
    return sorted((count for count in counts if count <= most), reverse=True)


def _parts(groups: int, counts: list[int], columns: int) -> list[Part]:
    """Columns take other planes while there are enough, and then other boxes of one axis."""
    axis = counts.index(max(counts))
    runs = even_runs(counts[axis], max(columns // ceil_div(groups, CORES_PER_COLUMN), 1))
    shares, parts = deal(groups, columns // len(runs)), []
    for column, (run, share) in enumerate(itertools.product(runs, shares)):
        cores = tuple(column * CORES_PER_COLUMN + row for row in range(len(share.cores)))
        ranges = tuple(run if i == axis else range(count) for i, count in enumerate(counts))
        parts.append(Part(Share(share.tiles, cores), ranges))
    return parts


def _placed(cuts: tuple[Cut, ...], planes: int, parts: list[Part], is_even: bool) -> Boxes:
    """Boxes stay where they lie if they are evenly spaced, and in whole words."""
    boxes = Boxes(cuts, planes, parts[-1].share.tiles.stop, copied=False)
    whole = Part(Share(range(boxes.groups), (0,)), tuple(map(range, boxes.counts)))
    stays = is_even and boxes.tile >= LANES and boxes.flow([whole]).is_aligned
    return boxes._replace(copied=not stays)
