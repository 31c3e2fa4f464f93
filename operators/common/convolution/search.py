"""Finds a fast way to run a convolution as matrix products."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from iron_analyze.operators.common.convolution.dense import Dense, Spread
from iron_analyze.operators.common.convolution.geometry import (
    Axis,
    Convolution,
    Cut,
    Window,
    copied,
    cuts_within,
)
from iron_analyze.operators.common.plan import (
    CORES_PER_COLUMN,
    L1_BYTES,
    PANEL,
    Machine,
    balanced,
    ceil_div,
    round_up,
)
from iron_analyze.operators.common.streams import WORD

_POSITIONS = (2, 8, 16, 32, 48, 64, 96, 128, 192, 256)
_CHANNELS = (16, 32, 48, 64, 96, 128)
_PLANES = (8, 16, 32, 64, 128, 256)
_CHUNKS = (64, 48, 32, 24, 18, 12, 9, 6, 4, 2, 1)
# Spreads are tried in the order of a rough estimate, until so many have given a plan.
_SPREADS_TRIED = 24

Positions = tuple[Cut, tuple[Cut, ...]]


def best_dense(convolution: Convolution, machine: Machine) -> Dense:
    spreads = sorted(_spreads(convolution, machine), key=lambda each: _rough_seconds(each, machine))
    found = filter(None, (_best_of(spread, machine) for spread in spreads))
    return min(itertools.islice(found, _SPREADS_TRIED), key=lambda timed: timed[0])[1]


def _spreads(convolution: Convolution, machine: Machine) -> Iterator[Spread]:
    outputs, phases = convolution.out_channels, convolution.phases
    for images, cuts in _position_cuts(convolution, machine):
        parts = math.prod(cut.parts for cut in (images, *cuts))
        results = cuts[1].results * cuts[2].results
        for streams, sharing in _channel_grids(parts, machine):
            share = ceil_div(outputs, streams * sharing)
            for channels in sorted(
                {balanced(share, max(most // phases, PANEL)) for most in _CHANNELS}
            ):
                # A tile must be whole words.
                channels = round_up(channels, WORD // math.gcd(results, WORD))
                used = ceil_div(outputs, round_up(share, channels) * sharing)
                spread = Spread(convolution, images, cuts, used, sharing, channels)
                if 8 * spread.height * spread.width < L1_BYTES:
                    yield spread


def _position_cuts(convolution: Convolution, machine: Machine) -> list[Positions]:
    """One of the batch, the depth, the rows and the columns is shared out between cores."""
    batch, (z, y, x) = Axis(convolution.batch), convolution.axes
    sizes = (batch.out, z.out, y.out, x.out)
    counts = {machine.cores // count for count in range(1, 9)} | {1, 2, machine.streams - 2}
    counts.add(machine.streams - 1)
    found: set[Positions] = set()
    for shared, count in itertools.product(range(4), counts):
        if not 0 < count < machine.streams or (count > 1 and sizes[shared] == 1):
            continue
        parts = [count if index == shared else 1 for index in range(4)]
        (images,), (slices,) = (
            cuts_within(*each) for each in ((batch, 1, parts[0]), (z, 1, parts[1]))
        )
        slices = slices._replace(taps=1)
        for most in _POSITIONS:
            # Whole rows are the simplest to fetch, and squarer tiles overlap less.
            for width in (
                {most, max(most // 4, WORD)} if y.kernel > 1 and x.out > most // 2 else {most}
            ):
                for columns in cuts_within(x, width, parts[3], WORD):
                    for rows in cuts_within(y, max(most // columns.computed, 1), parts[2]):
                        found.add((images, (slices, rows, columns)))
    return sorted(found)


def _channel_grids(position_parts: int, machine: Machine) -> set[tuple[int, int]]:
    """Streams of weights and the cores that split each, for about as many cores as are left."""
    most = machine.cores // position_parts
    grids = set()
    for cores in (most, max(most // 2, 1)):
        streams = min(cores, machine.streams - position_parts, machine.columns)
        grids.add((streams, min(cores // streams, CORES_PER_COLUMN)))
    return grids


def _rough_seconds(spread: Spread, machine: Machine) -> float:
    convolution, (z, y, x) = spread.convolution, spread.convolution.axes
    depth = convolution.in_channels * z.kernel * y.kernel * x.kernel
    window = Window(convolution, spread.cuts, x.size)
    inputs = window.size * convolution.in_channels * z.kernel
    weights, outputs = depth * spread.width, spread.results * spread.channels
    # What the sums and the results leave of a core's memory sets the depth of a chunk.
    room = (L1_BYTES - 6 * spread.height * spread.width) / (4 * spread.width + 6 * inputs / depth)
    chunks = max(depth / max(min(room, 256), PANEL), 1)
    chunk = machine.multiply_cycles(spread.height, depth / chunks, spread.width) + 5 * spread.height
    staging = inputs / 5 + spread.height * depth / 12 * (depth > convolution.in_channels)
    cycles = chunks * (chunk + 200) + staging + spread.height * spread.width / 3
    joined = min(spread.channel_parts, CORES_PER_COLUMN)
    busiest = max(inputs, weights * spread.sharing, outputs * joined)
    moved = (inputs + outputs * spread.channel_parts) * spread.position_parts
    moved += weights * spread.channel_parts
    seconds = spread.tiles * machine.seconds(cycles, busiest, moved)
    transfers = spread.position_parts * (1 + ceil_div(spread.channel_parts, joined))
    transfers += spread.weight_streams * spread.channel_steps
    return seconds + machine.overhead_s(
        transfers, copied(convolution.output_shape, spread.output_shape)
    )


def _best_of(spread: Spread, machine: Machine) -> tuple[float, Dense] | None:
    best: tuple[float, Dense] | None = None
    for dense in _stagings(spread):
        cycles, copies = dense.cycles(machine), dense.copied()
        if best and cycles / machine.clock_hz + machine.overhead_s(0, copies) > best[0]:
            continue
        if (plan := dense.plan(machine, with_tables=False)).is_aligned:
            seconds = plan.seconds(machine, cycles, copies)
            if best is None or seconds < best[0]:
                best = seconds, dense
    return best


def _stagings(spread: Spread) -> Iterator[Dense]:
    """Ways to step through the kernel that fit a core, each with the largest chunk that does."""
    convolution, (z, y, x) = spread.convolution, spread.cuts
    channels = convolution.in_channels
    interleaved = sorted({balanced(channels, most, PANEL) for most in _PLANES})
    plain = [count for count in (1, 2, 3, 4, 8) if channels % count == 0]
    for taps in sorted({y.taps, 1}, reverse=True):
        for window in Window(convolution, (z, y._replace(taps=taps), x), x.axis.size).variants():
            counts = {True: interleaved, False: plain}
            if channels >= PANEL and x.taps < PANEL and Dense(spread, window, True, PANEL).fits:
                del counts[False]
            for is_interleaved, planes in counts.items():
                options = (Dense(spread, window, is_interleaved, count) for count in planes)
                for dense in list(itertools.takewhile(lambda each: each.fits, options))[:-4:-1]:
                    yield from _chunked(dense)


def _chunked(dense: Dense) -> Iterator[Dense]:
    chunks = sorted({balanced(dense.units, most) for most in _CHUNKS}, reverse=True)
    options = (replace(dense, chunk=chunk) for chunk in chunks)
    for buffers in (1, 2):
        doubled = (replace(each, output_buffers=buffers) for each in options)
        if fitting := next((each for each in doubled if each.fits), None):
            yield fitting
            options = (replace(dense, chunk=chunk) for chunk in chunks if chunk <= fitting.chunk)
