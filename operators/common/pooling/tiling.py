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
)
from iron_analyze.operators.common.pooling.boxes import Boxes, Cut, Part, strides
from iron_analyze.operators.common.pooling.cutting import ways_to_cut
from iron_analyze.operators.common.pooling.steps import (
    Combine,
    Steps,
    scratch_sizes,
    table_size,
    ways,
)
from iron_analyze.operators.common.pooling.windows import Windows, twice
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
            results = self.outputs.cuts[axis].starts[:, None] + np.arange(step.results)
            taps = np.arange(step.taps)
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
    plans = list(_all_tilings(planes, axes, averages, machine))
    if any(math.prod(sizes) % WORD for sizes in _sizes(axes)):
        # Every other plane starts within a word, but two together are a plane that does not.
        paired = (twice(axes[0]), *axes[1:])
        more = _all_tilings(ceil_div(planes, WORD), paired, averages, machine)
        plans += [each for each in more if not (each.inputs.copied or each.outputs.copied)]
    return min(plans, key=lambda tiling: tiling.seconds(machine), default=None)


def _sizes(axes: Sequence[Windows]) -> tuple[list[int], list[int]]:
    """Of the inputs and of the results."""
    return [each.size for each in axes], list(map(len, axes))


def _all_tilings(
    planes: int, axes: tuple[Windows, ...], averages: bool, machine: Machine
) -> Iterator[Tiling]:
    columns = streams_for(2 * planes * sum(map(math.prod, _sizes(axes))), machine.columns)
    pitches = zip(*map(strides, _sizes(axes)), strict=True)
    units = [WORD if any(pitch % WORD for pitch in pair) else 1 for pair in pitches]
    choices = [ways_to_cut(*each, _LARGEST_TILE) for each in zip(axes, units, strict=True)]
    for box in itertools.product(*choices):
        yield from itertools.islice(_tilings(planes, axes, box, averages, columns), _PLANE_COUNTS)


def _tilings(
    planes: int,
    axes: tuple[Windows, ...],
    pairs: Sequence[tuple[Cut, Cut]],
    averages: bool,
    columns: int,
) -> Iterator[Tiling]:
    """Those with one shape of box that fit a core, from the most planes down."""
    before, after = zip(*pairs, strict=True)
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
            inputs, outputs = _placed(before, count, parts), _placed(after, count, parts)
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


def _placed(cuts: tuple[Cut, ...], planes: int, parts: list[Part]) -> Boxes:
    """Boxes stay where they lie if they are evenly spaced, and in whole words."""
    boxes = Boxes(cuts, planes, parts[-1].share.tiles.stop, copied=False)
    whole = Part(Share(range(boxes.groups), (0,)), tuple(map(range, boxes.counts)))
    is_even = all(cut.step is not None for cut in cuts)
    stays = is_even and boxes.tile >= LANES and boxes.flow([whole]).is_aligned
    return boxes._replace(copied=not stays)
