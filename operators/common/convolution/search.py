"""Finds a fast way to run a convolution as matrix products."""

import itertools
import math
from collections.abc import Iterator

from iron_analyze.operators.common.convolution.dense import Dense
from iron_analyze.operators.common.convolution.geometry import (
    Axis,
    Convolution,
    Cut,
    Window,
    copied,
    cuts_within,
)
from iron_analyze.operators.common.convolution.patches import Patches
from iron_analyze.operators.common.convolution.spread import Spread
from iron_analyze.operators.common.plan import (
    COLUMNS,
    CORES_PER_COLUMN,
    L1_BYTES,
    PANEL,
    ROWS,
    Machine,
    are_aligned,
    balanced,
    ceil_div,
    flow_seconds,
    round_up,
)
from iron_analyze.operators.common.streams import WORD

_POSITIONS = (2, 8, 16, 32, 48, 64, 80, 96, 112, 128, 192, 256)
_CHANNELS = (16, 32, 48, 64, 96, 128)
_PLANES = (8, 16, 32, 64, 128, 256)
_CHUNKS = (64, 48, 32, 24, 18, 12, 9, 6, 4, 2, 1)
# Spreads are tried in the order of a rough estimate, until so many have fitted a core.
_SPREADS_TRIED = 40

Positions = tuple[Cut, tuple[Cut, ...]]


def best_dense(convolution: Convolution, machine: Machine) -> Dense:
    positions = _position_cuts(convolution, machine)
    best, least = None, math.inf
    for family in (_spreads, _bundled_spreads):
        spreads = filter(_has_room, family(convolution, positions, machine))
        tried = 0
        for spread in sorted(spreads, key=lambda each: _rough_seconds(each, machine)):
            options = [dense for each in _patchings(spread) for dense in _chunked(spread, each)]
            for dense in options:
                if (seconds := _seconds(dense, machine, least)) < least:
                    best, least = dense, seconds
            tried += bool(options)
            if best and tried >= _SPREADS_TRIED:
                break
    assert best, "operator.toml admits only convolutions that have a plan"
    return best


def _spreads(
    convolution: Convolution, positions: list[Positions], machine: Machine
) -> Iterator[Spread]:
    outputs, phases = convolution.out_channels, convolution.phases
    for images, cuts in positions:
        parts = math.prod(cut.parts for cut in (images, *cuts))
        results = cuts[1].results * cuts[2].results
        for streams, sharing in _channel_grids(parts, machine):
            share = ceil_div(outputs, streams * sharing)
            sizes = {balanced(share, max(most // phases, PANEL)) for most in _CHANNELS}
            for channels in sorted(sizes):
                # A tile must be whole words.
                channels = round_up(channels, WORD // math.gcd(results, WORD))
                used = ceil_div(outputs, round_up(share, channels) * sharing)
                yield Spread(convolution, images, cuts, used, sharing, channels)


def _bundled_spreads(
    convolution: Convolution, positions: list[Positions], machine: Machine
) -> Iterator[Spread]:
    count = max(n for n in range(1, CORES_PER_COLUMN + 1) if convolution.groups % n == 0)
    for images, cuts in positions if count > 1 else ():
        spread = Spread(
            convolution.bundled(count), images, cuts, count, 1, convolution.out_channels
        )
        # Each part takes most of the channels of a memory tile.
        if spread.position_parts <= machine.columns:
            yield spread


def _has_room(spread: Spread) -> bool:
    """The sums may take up to half of a core's memory."""
    return 8 * spread.positions * spread.width < L1_BYTES


def _position_cuts(convolution: Convolution, machine: Machine) -> list[Positions]:
    z, y, x = convolution.axes
    found: set[Positions] = set()
    for parts in _position_grids(convolution, machine):
        (images,) = cuts_within(Axis(convolution.batch), 1, parts[0])
        (slices,) = cuts_within(z, 1, parts[1])
        for most in _POSITIONS:
            # Whole rows are the simplest to fetch, and squarer tiles overlap less.
            narrow = max(most // 4, WORD) if y.kernel > 1 and x.out > most // 2 else most
            widths = cuts_within(x, most, parts[3], WORD) | cuts_within(x, narrow, parts[3], WORD)
            if y.size == 1 and most >= COLUMNS:
                widths |= cuts_within(x, most, parts[3], COLUMNS)
            for columns in widths:
                for rows in cuts_within(y, max(most // columns.computed, 1), parts[2]):
                    found.add((images, (slices._replace(taps=1), rows, columns)))
    return sorted(found)


def _position_grids(convolution: Convolution, machine: Machine) -> Iterator[list[int]]:
    """How many parts to make of the batch and of each axis. Each part takes a stream."""
    sizes = [convolution.batch, *(axis.out for axis in convolution.axes)]
    counts = {machine.cores // others for others in range(1, 9)}
    counts |= {1, 2, machine.streams - 2, machine.streams - 1}
    for count in counts & set(range(1, machine.streams)):
        grids = [[count if axis == shared else 1 for axis in range(4)] for shared in range(4)]
        grids += [[1, 1, count // 2, 2]] * (count % 2 == 0)
        for grid in grids:
            if not any(parts > size == 1 for parts, size in zip(grid, sizes, strict=True)):
                yield grid


def _channel_grids(position_parts: int, machine: Machine) -> set[tuple[int, int]]:
    """Streams of weights and the cores that split each, for about as many cores as are left."""
    most = machine.cores // position_parts
    grids = set()
    for cores in (most, max(most // 2, 1)):
        streams = min(cores, machine.streams - position_parts, machine.columns)
        for used in {streams, max(streams // 2, 1)}:
            grids.add((used, min(cores // used, CORES_PER_COLUMN)))
    return grids


def _rough_seconds(spread: Spread, machine: Machine) -> float:
    convolution, (z, y, x) = spread.convolution, spread.convolution.axes
    channels, height = convolution.in_channels, round_up(spread.positions, ROWS)
    by_channel, by_tap = round_up(channels, PANEL) * x.kernel, channels * round_up(x.kernel, PANEL)
    depth = min(by_channel, by_tap) * z.kernel * y.kernel
    inputs = Window(convolution, spread.cuts, x.size).size * channels * z.kernel
    weights, outputs = depth * spread.width, spread.results * spread.channels
    # What the sums and the results leave of a core's memory sets the depth of a chunk.
    room = (L1_BYTES - 6 * height * spread.width) / (4 * spread.width + 6 * inputs / depth)
    chunks = max(depth / max(min(room, 256), PANEL), 1)
    chunk = machine.multiply_cycles(height, depth / chunks, spread.width) + 300
    gathering = 13 if by_tap < by_channel else 5 * (x.stride > 2)
    moving = inputs / 5 + height * (gathering * depth / PANEL**2 + spread.width / 3)
    cycles = chunks * chunk + moving
    joined = min(spread.channel_parts, CORES_PER_COLUMN)
    inputs *= convolution.bundle
    busiest = max(inputs, weights * spread.sharing, outputs * joined)
    moved = (inputs + outputs * spread.channel_parts) * spread.position_parts
    moved += weights * spread.channel_parts
    seconds = spread.tiles * machine.seconds(cycles, busiest, moved)
    transfers = spread.streams + spread.weight_streams * (spread.channel_steps - 1)
    return seconds + machine.overhead_s(
        transfers, copied(convolution.output_shape, spread.output_shape)
    )


def _seconds(dense: Dense, machine: Machine, to_beat: float) -> float:
    """Infinite if DMA cannot follow it, or if a bound that needs no streams shows it too slow."""
    cycles, copies = dense.cycles(machine), dense.window.copied(dense.output_shape)
    overhead_s = machine.overhead_s(dense.spread.streams, copies)
    if machine.seconds(cycles, 0, dense.elements) + overhead_s >= to_beat:
        return math.inf
    flows = dense.flows
    return flow_seconds(flows, machine, cycles, copies) if are_aligned(flows) else math.inf


def _patchings(spread: Spread) -> Iterator[Patches]:
    """Ways to step through the kernel, each with the few largest steps that fit a core."""
    convolution, (z, y, x) = spread.convolution, spread.cuts
    channels = convolution.in_channels
    panels = sorted({balanced(channels, most, PANEL) for most in _PLANES})
    divisors = [count for count in (1, 2, 3, 4, 8) if channels % count == 0]

    def fitting(window: Window, counts: list[int], *kind: bool) -> list[Patches]:
        options = (Patches(window, count, *kind) for count in counts)
        return list(itertools.takewhile(lambda each: Dense(spread, each).fits, options))[:-4:-1]

    for taps in sorted({y.taps, 1}, reverse=True):
        for window in Window(convolution, (z, y._replace(taps=taps), x), x.axis.size).variants():
            found = fitting(window, panels, True, True) if window.can_stay_in_place else []
            if not found or y.computed > 1:
                found += fitting(window, panels, True)
            if not window.is_skewed and (not found or channels < PANEL or x.taps >= PANEL):
                found += fitting(window, divisors, False)
            yield from found


def _chunked(spread: Spread, patches: Patches) -> Iterator[Dense]:
    """With one buffer for outputs and with two, the largest chunk that fits."""
    chunks = sorted({balanced(patches.units, most) for most in _CHUNKS}, reverse=True)
    for buffers in (1, 2):
        options = (Dense(spread, patches, chunk, buffers) for chunk in chunks)
        yield from itertools.islice((each for each in options if each.fits), 1)
