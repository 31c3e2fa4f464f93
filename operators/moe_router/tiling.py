"""Deals tokens to the cores. All get the same tiles of w, so that each sees every expert."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import (
    COLUMNS,
    LANES,
    PANEL,
    ROWS,
    Loop,
    Machine,
    Plan,
    balanced,
    ceil_div,
    fits_core,
    in_columns,
    round_up,
)
from iron_analyze.operators.common.streams import WORD, Flow, Stream

# Up to this many columns, narrow tiles let more cores share them.
_FEW_COLUMNS = 128
_DEPTHS = (128, 96, 80, 64)
# With more columns, logits and ranks leave little of L1 for tiles.
_CROWDED_COLUMNS, _CROWDED_DEPTHS = 768, (32,)
# These make one join, or two of a size, as the core that chooses has two inputs.
_PARTS = (8, 6, 4, 3, 2, 1)
_HEIGHTS = (64, 48, 32, 16, 8, 4)


class Layout(NamedTuple):
    """The order of w: each group of experts is padded to whole panels."""

    hidden: int
    experts: int
    groups: int

    @property
    def group_panels(self) -> int:
        return ceil_div(self.experts // self.groups, PANEL)

    @property
    def width(self) -> int:
        return COLUMNS if self.groups * self.group_panels * PANEL <= _FEW_COLUMNS else LANES

    @property
    def columns(self) -> int:
        return round_up(self.groups * self.group_panels * PANEL, self.width)

    @property
    def places(self) -> Array:
        """The column of each expert."""
        group, within = np.divmod(np.arange(self.experts), self.experts // self.groups)
        return np.asarray(group * self.group_panels * PANEL + within)

    @property
    def depth(self) -> int:
        """One that needs no padding of x, where there is one."""
        fitting = _DEPTHS if self.columns <= _CROWDED_COLUMNS else _CROWDED_DEPTHS
        depths = (balanced(self.hidden, most, COLUMNS) for most in fitting)
        return min(depths, key=lambda depth: -self.hidden % depth)

    @property
    def pitch(self) -> int:
        return round_up(self.hidden, self.depth)

    @property
    def tile(self) -> int:
        return round_up(self.width, LANES) + (self.depth + WORD) * self.width


class Rule(NamedTuple):
    """How experts are chosen, as the kernel takes it."""

    top_k: int
    scoring: int
    scores_first: bool
    renormalize: bool
    group_best: int
    top_groups: int
    scale: float

    @property
    def slots(self) -> int:
        """A row of the result has so many weights, and then so many columns of w."""
        return round_up(self.top_k, PANEL)


@functools.lru_cache(maxsize=256)
def plan_routing(tokens: int, layout: Layout, rule: Rule, machine: Machine) -> Plan:
    share = ceil_div(tokens, machine.cores)
    plans = (_plan(tokens, balanced(share, most, ROWS), layout, rule, machine) for most in _HEIGHTS)
    plan = next(filter(_fits, plans))
    if tokens > ROWS or layout.columns > _CROWDED_COLUMNS:
        return plan
    parts = next(n for n in _PARTS if n <= machine.columns and plan.chunks % n == 0)
    return _shared(plan, parts) if parts > 1 else plan


def _shared(plan: Plan, parts: int) -> Plan:
    """One channel cannot bring w at the rate of DRAM, so `parts` cores each score some experts.

    The core after them chooses.
    """
    (x,), (result,), tile = plan.inputs.streams, plan.outputs.streams, plan.weights.tile
    chunks = plan.chunks // parts
    loops = (plan.step_loops[0].rounds, plan.chunks * tile), (chunks * tile, 1)
    shares = (Stream(part * chunks * tile, loops, ((part,),)) for part in range(parts))
    return replace(
        plan,
        inputs=replace(plan.inputs, streams=(x._replace(cores=(tuple(range(parts)),)),)),
        weights=Flow(tile, tuple(shares)),
        outputs=replace(plan.outputs, streams=(result._replace(cores=((parts,),)),)),
        chunks=chunks,
    )


def _fits(plan: Plan) -> bool:
    tiles = [flow.tile for flow in plan.flows] * 2
    return fits_core(tiles, plan.scratch, plan.sums, len(plan.settings))


def _plan(tokens: int, height: int, layout: Layout, rule: Rule, machine: Machine) -> Plan:
    tiles = ceil_div(tokens, height * machine.cores)
    cores = range(ceil_div(tokens, height * tiles))
    depth, pitch, columns = layout.depth, layout.pitch, layout.columns
    steps, chunks, row = pitch // depth, columns // layout.width, 2 * rule.slots * WORD

    def by_token(length: int, piece: int) -> Flow:
        """Each core's rows of `length`, a piece at a time."""
        outer = (tiles, len(cores) * height * length), (length // piece, piece)
        streams = (
            Stream(
                joined[0] * height * length,
                (*outer, (len(joined) * height, length), (piece, 1)),
                tuple((core,) for core in joined),
            )
            for joined in in_columns(cores)
        )
        return Flow(height * piece, tuple(streams))

    everything = Stream(0, ((tiles, 0), (steps * chunks * layout.tile, 1)), (tuple(cores),))
    tables = columns + ROWS * (columns + layout.groups * PANEL + 2 * rule.slots)
    return Plan(
        by_token(pitch, depth),
        Flow(layout.tile, (everything,)),
        by_token(row, row),
        tile_loops=(Loop(tiles, (0,)),),
        step_loops=(Loop(steps, (depth,)),),
        chunks=chunks,
        cursors=((0,),) * len(cores),
        # In the order of `Settings` in tables.h.
        settings=(
            *(height, depth, layout.width, columns),
            *(rule.top_k, rule.scoring, rule.scores_first, rule.renormalize),
            *(layout.groups, layout.group_panels, rule.group_best, rule.top_groups),
            int(np.float32(rule.scale).view(np.int32)),
        ),
        scratch=height * depth + WORD * tables,
        sums=height * columns,
    )
