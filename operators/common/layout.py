"""Cuts the operands of a pointwise or row-wise operator into tiles for the cores.

A core has two inputs. The first brings tiles, each of which holds a piece of every
operand that differs from core to core. The second brings what all cores share. The
host packs the operands so before a launch, and unpacks the result after it.

An operand's role says how much of the result's shape it spans:
full (all of it), tiled (a block of rows that repeats), column (one value per row),
row (one row for all rows) or scalar.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

LANES = 32
#: Kernels take two vectors at once, so that each fills the other's waits.
STEP = 2 * LANES
CORES_PER_COLUMN = 4
STACK_BYTES = 4096
#: The bfloat16 values that L1 holds beside the stack and 2 KiB of constants and state.
L1_VALUES = (64 * 1024 - STACK_BYTES - 2048) // 2
#: The order of the operands in a tile, and then on the shared input.
ROLES = ("full", "tiled", "column", "row", "scalar")

# Below this many results, setting up another column takes longer than it saves.
_RESULTS_PER_COLUMN = 8192
# What a kernel call costs, as the number of values that could be moved meanwhile.
_CALL_VALUES = 256
_SEGMENTS = [STEP << power for power in range(7)]
_CHUNK = 1024
# The loop over a row this short is unrolled in full.
_SHORT_ROW = 4 * LANES


def widest_row(roles: Sequence[str]) -> int:
    """The longest row that fits L1 whole, with its operands and its result."""
    short = roles.count("column") + roles.count("scalar")
    return (L1_VALUES - short * LANES) // (len(roles) - short + 1) // STEP * STEP


class Layout(ABC):
    """Sees the result as `repeats` times `groups` rows; tiled operands have a row per group.

    Sizes count bfloat16 values. Each core makes `steps` tiles of results.
    """

    #: The roles that this layout serves as wider ones.
    TREATS: ClassVar[dict[str, str]] = {}

    tile_size: int
    shared_size: int
    result_size: int
    #: Buffers in L1 for each tile: with two, the next arrives while the core works.
    depth: int

    def __init__(self, roles: Sequence[str], shapes: Sequence[Shape], columns: int) -> None:
        self.shape = np.broadcast_shapes(*shapes) or (1,)
        if 0 in self.shape:
            raise ValueError(f"the operands are empty: their shape is {self.shape}")
        for role, shape in zip(roles, shapes, strict=True):
            spans = {"row": shape[:-1], "column": shape[-1:], "scalar": shape}
            if math.prod(spans.get(role, ())) > 1:
                raise ValueError(f"a {role} operand cannot have the shape {shape}")
        self.roles = [self.TREATS.get(role, role) for role in roles]
        self._most_columns = min(columns, _ceil(math.prod(self.shape), _RESULTS_PER_COLUMN))
        self._plan(shapes)

    @abstractmethod
    def _plan(self, shapes: Sequence[Shape]) -> None: ...

    @abstractmethod
    def pack(self, operands: Sequence[Array]) -> list[Array]:
        """The tiles, and then what the cores share if there is any."""

    @abstractmethod
    def unpack(self, results: Array) -> Array: ...

    def sizes(self) -> dict[str, int]:
        """What the design is built for."""
        names = ["columns", "cores", "steps", "depth", "tile_size", "result_size"]
        names += ["shared_size"] * bool(self.shared_size)
        return {name: getattr(self, name) for name in names}

    @property
    def tiles(self) -> int:
        return self.columns * self.cores * self.steps

    @property
    def total_results(self) -> int:
        return self.tiles * self.result_size

    def _spread(self, tiles: int) -> None:
        """Deals the tiles to `cores` cores in each of `columns` columns."""
        self.steps = _ceil(tiles, self._most_columns * CORES_PER_COLUMN)
        cores = _ceil(tiles, self.steps)
        self.columns = _ceil(cores, CORES_PER_COLUMN)
        self.cores = _ceil(cores, self.columns)

    def _of(self, operands: Sequence[Array], *roles: str) -> list[Array]:
        pairs = list(zip(self.roles, operands, strict=True))
        return [operand for wanted in roles for role, operand in pairs if role == wanted]

    def _scalars(self, operands: Sequence[Array]) -> list[Array]:
        return [np.resize(scalar, LANES) for scalar in self._of(operands, "scalar")]


class Rows(Layout):
    """A tile holds `rows` whole rows of one group, each padded to `stride`."""

    repeats: int
    groups: int

    def _plan(self, shapes: Sequence[Shape]) -> None:
        self._find_repeats(shapes, axes=len(self.shape) - 1)
        self.width = self.shape[-1]
        self.groups = math.prod(self.shape) // self.repeats // self.width
        self._choose_tile([_pad_to(self.width, LANES if self.width <= _SHORT_ROW else STEP)])

    def sizes(self) -> dict[str, int]:
        return {**super().sizes(), "rows": self.rows, "width": self.width, "stride": self.stride}

    def _find_repeats(self, shapes: Sequence[Shape], axes: int) -> None:
        """Those of the first `axes` axes along which every tiled operand repeats."""
        tiled = [shape for role, shape in zip(self.roles, shapes, strict=True) if role == "tiled"]
        self._block = np.broadcast_shapes((1,) * len(self.shape), *tiled)
        repeating = [axis for axis in range(axes) if self._block[axis] == 1]
        self._order = repeating + [a for a in range(len(self.shape)) if a not in repeating]
        self.repeats = math.prod(self.shape[axis] for axis in repeating)

    def _choose_tile(self, strides: Sequence[int]) -> None:
        """Takes the tile with which a core moves least, in two buffers if they fit."""
        for depth in (2, 1):
            if choices := [each for stride in strides for each in self._choices(stride, depth)]:
                _, self.rows, self.stride = min(choices)
                self.depth = depth
                break
        else:
            raise ValueError(f"a row of {self.width} does not fit a core's memory")
        self.tile_size, self.shared_size, self.result_size = self._sizes(self.rows, self.stride)
        self._spread(self._count_tiles(self.rows, self.stride))

    def _choices(self, stride: int, depth: int) -> Iterator[tuple[int, int, int]]:
        cores = self._most_columns * CORES_PER_COLUMN
        for rows in range(1, self.repeats + 1):
            tile, shared, result = self._sizes(rows, stride)
            if depth * (tile + result) + shared > L1_VALUES:
                return
            steps = _ceil(self._count_tiles(rows, stride), cores)
            # A core idles while its first tile arrives and its last one leaves.
            yield steps * (tile + result + _CALL_VALUES) + (tile + result) // 4, rows, stride

    def _sizes(self, rows: int, stride: int) -> tuple[int, int, int]:
        full, tiled, column, row, scalar = map(self.roles.count, ROLES)
        tile = (full * rows + tiled) * stride + column * _pad_to(rows)
        return tile, row * stride + scalar * LANES, rows * stride

    def _count_tiles(self, rows: int, stride: int) -> int:
        return _ceil(self.repeats, rows) * self.groups * _ceil(self.width, stride)

    def pack(self, operands: Sequence[Array]) -> list[Array]:
        blocks = _ceil(self.repeats, self.rows)
        pieces = [
            *(self._in_blocks(self._rows_of(x)) for x in self._of(operands, "full")),
            *(np.tile(self._block_of(x), (blocks, 1)) for x in self._of(operands, "tiled")),
            *(_padded(self._in_blocks(self._column_of(x))) for x in self._of(operands, "column")),
        ]
        tiles = np.zeros((self.tiles, self.tile_size), operands[0].dtype)
        np.concatenate(pieces, axis=1, out=tiles[: len(pieces[0])])
        rows = [np.resize(row, self.width) for row in self._of(operands, "row")]
        shared = [*(_padded(row, self.stride) for row in rows), *self._scalars(operands)]
        return [tiles.ravel(), np.concatenate(shared)] if shared else [tiles.ravel()]

    def unpack(self, results: Array) -> Array:
        blocks = _ceil(self.repeats, self.rows)
        used = results[: self._count_tiles(self.rows, self.stride) * self.result_size]
        rows = used.reshape(blocks, -1, self.rows, self.stride).swapaxes(1, 2)
        rows = rows.reshape(blocks * self.rows, self.groups, -1)[: self.repeats, :, : self.width]
        ordered = rows.reshape(-1)[: math.prod(self.shape)]
        ordered = ordered.reshape([self.shape[axis] for axis in self._order])
        return ordered.transpose(np.argsort(self._order))

    def _rows_of(self, operand: Array) -> Array:
        """As (repeats, groups, stride)."""
        ordered = np.broadcast_to(operand, self.shape).transpose(self._order)
        return _padded(ordered.reshape(self.repeats, self.groups, self.width), self.stride)

    def _block_of(self, operand: Array) -> Array:
        """As (groups, stride)."""
        block = np.broadcast_to(operand, (*self._block[:-1], self.width))
        return _padded(block.reshape(self.groups, self.width), self.stride)

    def _column_of(self, operand: Array) -> Array:
        ordered = np.broadcast_to(operand, (*self.shape[:-1], 1)).transpose(self._order)
        return ordered.reshape(self.repeats, self.groups, 1)

    def _in_blocks(self, rows: Array) -> Array:
        """(repeats, groups, length) as (tiles, rows * length)."""
        _, groups, length = rows.shape
        blocks = _padded(rows, self.rows, axis=0).reshape(-1, self.rows, groups, length)
        return blocks.swapaxes(1, 2).reshape(-1, self.rows * length)


class Elements(Rows):
    """For formulas that never look along a row, so that only the last tile is padded.

    The block that repeats, flattened, counts as one row. It is cut into segments of
    `stride`, a power of two, and a tile holds `rows` repeats of one segment.
    """

    TREATS: ClassVar[dict[str, str]] = {"row": "tiled", "column": "full"}

    def __init__(
        self, roles: Sequence[str], shapes: Sequence[Shape], columns: int, unit: int = STEP
    ) -> None:
        """`unit` is the power of two of values that the kernel takes at once."""
        self._unit = unit
        super().__init__(roles, shapes, columns)

    def _plan(self, shapes: Sequence[Shape]) -> None:
        self._find_repeats(shapes, axes=len(self.shape))
        block = math.prod(self._block)
        # A short block is repeated until it fills whole vectors.
        folds = self._unit // math.gcd(block, self._unit)
        folds = min(folds, self.repeats) if block < _CHUNK else 1
        self.groups, self.width = 1, block * folds
        self.repeats = _ceil(self.repeats, folds)
        self._choose_tile([each for each in _SEGMENTS if each >= self._unit])

    def sizes(self) -> dict[str, int]:
        segment = {"segment": self.stride} if "tiled" in self.roles else {}
        return {**Layout.sizes(self), **segment}

    def _rows_of(self, operand: Array) -> Array:
        flat = np.broadcast_to(operand, self.shape).transpose(self._order).reshape(-1)
        rows = _padded(_padded(flat, self.width).reshape(self.repeats, self.width), self.stride)
        return rows.reshape(self.repeats, -1, self.stride)

    def _block_of(self, operand: Array) -> Array:
        folded = np.resize(np.broadcast_to(operand, self._block), self.width)
        return _padded(folded, self.stride).reshape(-1, self.stride)


class LongRows(Layout):
    """For rows that do not fit L1 whole. A core makes `passes` over a row, chunk by chunk.

    Row operands and results stream in chunks. The other operands are `held` in L1 for
    all passes if they fit, and are otherwise sent again for each.
    """

    TREATS: ClassVar[dict[str, str]] = {"tiled": "full"}

    def __init__(
        self, roles: Sequence[str], shapes: Sequence[Shape], columns: int, passes: Sequence[bool]
    ) -> None:
        """`passes` says of each whether it reads the shared input."""
        self._passes = passes
        super().__init__(roles, shapes, columns)

    def _plan(self, shapes: Sequence[Shape]) -> None:
        full, _, column, row, scalar = map(self.roles.count, ROLES)
        self.width = self.shape[-1]
        self.result_size = chunk = _pad_to(_ceil(self.width, _ceil(self.width, _CHUNK)), STEP)
        self.chunks = _ceil(self.width, chunk)
        self.shared_size = row * chunk + scalar * LANES
        whole_row = full * self.chunks * chunk + column * LANES
        room = L1_VALUES - 2 * (self.shared_size + chunk)
        self.held = len(self._passes) > 1 and whole_row <= room
        self.tile_size = whole_row if self.held else full * chunk + column * LANES
        self.depth = 2 if 2 * self.tile_size <= room else 1
        self._spread(math.prod(self.shape[:-1]))

    def sizes(self) -> dict[str, int]:
        return {**super().sizes(), "width": self.width, "chunks": self.chunks, "held": self.held}

    @property
    def total_results(self) -> int:
        return self.tiles * self.chunks * self.result_size

    def pack(self, operands: Sequence[Array]) -> list[Array]:
        chunk, parts = self.result_size, 1 if self.held else self.chunks
        pieces = [
            _padded(self._matrix(x, self.width), chunk).reshape(self.tiles, parts, -1)
            for x in self._of(operands, "full")
        ]
        for column in self._of(operands, "column"):
            values = self._matrix(column, 1)[:, None]
            pieces.append(np.broadcast_to(values, (self.tiles, parts, LANES)))
        # The cores of a column take a tile each in turn.
        rows = np.concatenate(pieces, axis=2).reshape(-1, 1, self.cores, parts, self.tile_size)
        sent = 1 if self.held else len(self._passes)
        packed = [np.repeat(rows.swapaxes(2, 3), sent, axis=1).ravel()]
        shared = [
            _padded(np.resize(row, self.width), chunk).reshape(self.chunks, chunk)
            for row in self._of(operands, "row")
        ]
        shared += [np.tile(scalar, (self.chunks, 1)) for scalar in self._scalars(operands)]
        if shared:
            one_pass = np.concatenate(shared, axis=1).ravel()
            packed.append(np.tile(one_pass, self.steps * sum(self._passes)))
        return packed

    def unpack(self, results: Array) -> Array:
        rows = results.reshape(-1, self.chunks, self.cores, self.result_size).swapaxes(1, 2)
        wanted = rows.reshape(self.tiles, -1)[: math.prod(self.shape[:-1]), : self.width]
        return wanted.reshape(self.shape)

    def _matrix(self, operand: Array, width: int) -> Array:
        rows = np.broadcast_to(operand, (*self.shape[:-1], width)).reshape(-1, width)
        return _padded(rows, self.tiles, axis=0)


def _ceil(count: int, step: int) -> int:
    return -(-count // step)


def _pad_to(count: int, multiple: int = LANES) -> int:
    return _ceil(count, multiple) * multiple


def _padded(array: Array, multiple: int = LANES, axis: int = -1) -> Array:
    """With zeros at the end of `axis`, up to a multiple."""
    missing = [(0, 0)] * array.ndim
    missing[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, missing) if missing[axis][1] else array
