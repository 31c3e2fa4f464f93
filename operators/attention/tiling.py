"""How a problem is cut up for the cores.

A sheet is a run of query rows with one KV head: one head's, or all of a group's. It is cut into
jobs. A team of cores does one job at a time: all its cores receive the same keys and values, a
block at a time, and each has its own tiles of eight rows. With `splits`, that many teams side
by side take a share each of the same job's keys.
"""

from dataclasses import dataclass
from typing import NamedTuple

from iron_analyze.operators.attention.problem import Problem
from iron_analyze.operators.common.plan import CORES_PER_COLUMN, ceil_div, round_up

TILE_ROWS = 8
MAX_TILES = 8
STACK_BYTES = 0xD00
#: Beyond this many jobs in a sheet, neighbours share a span, so that the table of spans fits L1.
_MAX_SPANS = 256


class Team(NamedTuple):
    name: str
    first_column: int
    jobs: range
    split: int


@dataclass(frozen=True)
class Tiling:
    problem: Problem
    sheet_heads: int
    #: Of a team; a power of two.
    cores: int
    #: Of one core in one job.
    tiles: int
    block: int
    head_slice: int
    value_slice: int
    #: Buffers for values and results in a core.
    depth: int
    #: A crew is `splits` teams. Different crews do different jobs.
    crews: int = 1
    splits: int = 1

    @property
    def columns(self) -> int:
        """Of a team."""
        return ceil_div(self.cores, CORES_PER_COLUMN)

    @property
    def job_rows(self) -> int:
        return self.cores * self.tiles * TILE_ROWS

    @property
    def query_blocks(self) -> int:
        """A job's queries travel ahead of its keys, in the same objects."""
        return ceil_div(self.job_rows, self.block)

    @property
    def sheets(self) -> int:
        return self.problem.groups * self.problem.group_heads // self.sheet_heads

    @property
    def sheet_rows(self) -> int:
        return self.sheet_heads * self.problem.queries

    @property
    def sheet_jobs(self) -> int:
        return ceil_div(self.sheet_rows, self.job_rows)

    @property
    def jobs(self) -> int:
        return self.sheets * self.sheet_jobs

    @property
    def result_pitch(self) -> int:
        """The rows that a sheet takes up in the result."""
        return max(self.sheet_rows, self.job_rows)

    @property
    def jobs_per_span(self) -> int:
        """Jobs that hold several heads may hold any query, so they all share one span."""
        return self.sheet_jobs if self.sheet_heads > 1 else ceil_div(self.sheet_jobs, _MAX_SPANS)

    @property
    def slices(self) -> int:
        """Of a block's keys and values together."""
        return self.problem.head_dim // self.head_slice + self.problem.value_dim // self.value_slice

    @property
    def key_object(self) -> int:
        return self.block * self.head_slice

    @property
    def header_parts(self) -> int:
        """The objects of keys that the header takes up."""
        return ceil_div(2 * self.problem.header_words, self.key_object)

    @property
    def value_object(self) -> int:
        """A bias travels with the values, as a core has only two inputs."""
        return self.block * (self.value_slice + self.job_rows * bool(self.problem.bias_heads))

    @property
    def state_floats(self) -> int:
        """The size of `Tile` in state.h, for each tile."""
        return self.tiles * (112 + TILE_ROWS * self.problem.value_dim)

    @property
    def settings_words(self) -> int:
        return 48 + self.problem.header_words

    @property
    def table_words(self) -> int:
        return round_up(2 * ceil_div(self.sheet_jobs, self.jobs_per_span), 16)

    @property
    def l1_bytes(self) -> int:
        rows = self.tiles * TILE_ROWS
        halves = (
            2 * self.key_object
            + self.depth * (self.value_object + TILE_ROWS * self.problem.value_dim)
            + rows * (self.problem.head_dim + self.block)
        )
        words = self.state_floats + rows * self.block + self.settings_words + self.table_words
        return STACK_BYTES + 2 * halves + 4 * words

    def first_row(self, job: int) -> int:
        """A sheet's second job may overlap its first, so that none writes into the next sheet."""
        return max(self.sheet_rows - (self.sheet_jobs - job) * self.job_rows, 0)

    def spans(self, split: int) -> list[range]:
        """The blocks of keys that a team reads for each `jobs_per_span` jobs of a sheet."""
        spans = []
        for job in range(0, self.sheet_jobs, self.jobs_per_span):
            end = self.first_row(job + self.jobs_per_span - 1) + self.job_rows
            keys = self.problem.span(self.first_row(job), min(end, self.problem.queries) - 1)
            first = keys.start // self.block
            count = ceil_div(keys.stop, self.block) - first if keys else 0
            start, stop = (first + count * each // self.splits for each in (split, split + 1))
            spans.append(range(start, stop))
        return spans
