"""Access patterns for host transfers: `aie.helpers.taplib`."""

import itertools
import math
from collections.abc import Sequence

from iron_analyze.emulator.api.arrays import is_integer
from iron_analyze.emulator.errors import DesignError, refuse_options


def integers(values: Sequence[int], what: str, minimum: int) -> list[int]:
    if not len(values) or not all(is_integer(value) and value >= minimum for value in values):
        raise DesignError("pattern", f"{what} {list(values)} must be integers of {minimum} or more")
    return [int(value) for value in values]


class TensorAccessPattern:
    def __init__(
        self, tensor_dims: Sequence[int], offset: int, sizes: Sequence[int], strides: Sequence[int]
    ) -> None:
        self.tensor_dims = integers(tensor_dims, "the tensor dimensions", 1)
        self.sizes = integers(sizes, "the sizes", 1)
        self.strides = integers(strides, "the strides", 0)
        (self.offset,) = integers([offset], "the offset", 0)
        if len(sizes) != len(strides):
            raise DesignError("pattern", f"{len(sizes)} sizes have {len(strides)} strides")
        if offset >= (count := math.prod(self.tensor_dims)):
            raise DesignError(
                "pattern-range", f"the offset is {offset}; the tensor has {count} elements"
            )
        # Upstream clears the strides of leading sizes of 1, which then escape the DMA's rules.
        for dimension, size in enumerate(self.sizes[:-1]):
            if size > 1:
                break
            self.strides[dimension] = 0

    @property
    def transformation_dims(self) -> list[tuple[int, int]]:
        return list(zip(self.sizes, self.strides, strict=True))

    def __repr__(self) -> str:
        arguments = (self.tensor_dims, self.offset, self.sizes, self.strides)
        return f"TensorAccessPattern{arguments}"


class TensorAccessSequence(list[TensorAccessPattern]):
    @classmethod
    def from_taps(cls, taps: Sequence[TensorAccessPattern]) -> "TensorAccessSequence":
        return cls(taps)


def _first_tiles(extent: int, tile: int, repeats: int, step: int) -> list[int]:
    """Where each group starts along one axis, in elements. Groups `step` apart interleave."""
    block = tile * repeats * step
    if extent % block:
        raise DesignError(
            "pattern",
            f"a dimension of {extent} is no multiple of {block} "
            f"(tile {tile} x repeats {repeats} x step {step})",
        )
    return [start + lane * tile for start in range(0, extent, block) for lane in range(step)]


def _pair(dimensions: Sequence[int]) -> list[int]:
    pair = integers([1, *dimensions] if len(dimensions) == 1 else dimensions, "the dimensions", 1)
    if len(pair) != 2:
        raise DesignError("pattern", f"TensorTiler2D takes two dimensions, not {pair}")
    return pair


class TensorTiler2D:
    """Cuts a matrix into patterns, each of which visits one group of tiles."""

    @classmethod
    def simple_tiler(
        cls,
        tensor_dims: Sequence[int],
        tile_dims: Sequence[int] | None = None,
        tile_col_major: bool = False,
        iter_col_major: bool = False,
        pattern_repeat: int = 1,
        prune_step: bool = True,
    ) -> TensorAccessSequence:
        return cls.group_tiler(
            tensor_dims,
            tile_dims or tensor_dims,
            tile_col_major=tile_col_major,
            iter_col_major=iter_col_major,
            pattern_repeat=pattern_repeat,
            prune_step=prune_step,
        )

    @classmethod
    def group_tiler(
        cls,
        tensor_dims: Sequence[int],
        tile_dims: Sequence[int],
        tile_group_dims: Sequence[int] | None = None,
        *options: bool,
        **named_options: int,
    ) -> TensorAccessSequence:
        """Takes the options of `step_tiler` that follow `tile_group_steps`."""
        groups = tile_group_dims or (1, 1)
        return cls.step_tiler(tensor_dims, tile_dims, groups, None, *options, **named_options)

    @classmethod
    def step_tiler(
        cls,
        tensor_dims: Sequence[int],
        tile_dims: Sequence[int],
        tile_group_repeats: Sequence[int],
        tile_group_steps: Sequence[int] | None = None,
        tile_col_major: int = False,
        tile_group_col_major: int = False,
        iter_col_major: int = False,
        allow_partial: int = False,
        pattern_repeat: int = 1,
        prune_step: int = True,
    ) -> TensorAccessSequence:
        refuse_options("TensorTiler2D", allow_partial=allow_partial)
        shape, tile = _pair(tensor_dims), _pair(tile_dims)
        repeats, steps = _pair(tile_group_repeats), _pair(tile_group_steps or (1, 1))
        rows, columns = map(_first_tiles, shape, tile, repeats, steps)
        pitch = (shape[1], 1)
        within = [(tile[axis], pitch[axis]) for axis in (0, 1)]
        across = [(repeats[axis], tile[axis] * steps[axis] * pitch[axis]) for axis in (0, 1)]
        outer_axis = 1 if tile_col_major else 0
        tiles_adjoin = steps[outer_axis] == 1 and bool(tile_group_col_major) != bool(tile_col_major)
        if prune_step and tiles_adjoin:
            within[outer_axis] = (tile[outer_axis] * repeats[outer_axis], pitch[outer_axis])
            across[outer_axis] = (1, 0)
        across = [loop for loop in across[:: -1 if tile_group_col_major else 1] if loop[0] > 1]
        if len(across) == 2 and pattern_repeat != 1:
            raise DesignError("pattern", "pattern_repeat needs a fifth dimension; the limit is 4")
        padding = [(pattern_repeat, 0), (1, 0)][: 2 - len(across)]
        outer, inner = within[:: -1 if tile_col_major else 1]
        if not across and outer[0] == 1:
            outer = (1, 0)  # Upstream clears this stride before it adds the repeat.
        sizes, strides = zip(*padding, *across, outer, inner, strict=True)
        corners = list(itertools.product(rows, columns))
        if iter_col_major:
            corners.sort(key=lambda corner: corner[1])
        return TensorAccessSequence(
            TensorAccessPattern(shape, row * shape[1] + column, sizes, strides)
            for row, column in corners
        )
