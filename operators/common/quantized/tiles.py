"""Puts a quantised matrix in the tiles that unpack.h reads, with no change to any value."""

import math
from typing import NamedTuple

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import LANES, PANEL, round_up
from iron_analyze.operators.common.quantized.formats import FORMATS, Format
from iron_analyze.operators.common.quantized.matrix import RUN, Quantized
from iron_analyze.operators.common.weights import padded

# Three parts of a scale and a zero in bfloat16, and an offset in float32.
_SCRATCH_PER_GROUP = 6


class Encoding(NamedTuple):
    """A tile is its codes in panels, and then planes with a byte for each column and group."""

    format: Format
    #: The inputs under one scale; 0 for all of them.
    group: int
    scale_planes: int
    zero_planes: int
    offset_planes: int

    @classmethod
    def of(cls, matrix: Quantized) -> "Encoding":
        return cls(
            FORMATS[matrix.format],
            matrix.block[1] if matrix.block else 0,
            _planes_needed(matrix.scales),
            int(matrix.zeros is not None),
            0 if matrix.offsets is None else _planes_needed(matrix.offsets),
        )

    def span(self, depth: int) -> int:
        """The inputs of a tile that share a scale: a power of two."""
        common = math.gcd(self.group, depth)
        return common & -common

    def groups(self, depth: int, width: int) -> int:
        """The bytes of a plane."""
        return round_up(depth // self.span(depth) * width, LANES)

    def size(self, depth: int, width: int) -> int:
        """In bfloat16 values, as all streams count."""
        planes = self.scale_planes + self.zero_planes + self.offset_planes
        codes = depth * width * self.format.stored_bits // 8
        return round_up((codes + planes * self.groups(depth, width)) // 2, LANES)

    def scratch(self, depth: int, width: int) -> int:
        return _SCRATCH_PER_GROUP * self.groups(depth, width) + 2 * PANEL * depth

    def settings(self, depth: int, width: int) -> tuple[int, ...]:
        """In the order of `Encoding` in unpack.h."""
        kind = self.format
        return (
            *(kind.stored_bits, bool(kind.exponent_bits)),
            *(0x80 >> kind.mantissa_bits, 127 - kind.exponent_bias << 7),
            0 if self.zero_planes else 1 << kind.bits - 1,
            *(self.scale_planes, self.zero_planes, self.offset_planes),
            *(self.groups(depth, width), (self.span(depth) // RUN).bit_length() - 1),
        )

    def tiles(self, matrix: Quantized, rows: Array, depth: int) -> Array:
        """As (step across, step down, tile). `rows` is (step across, width), and -1 for none."""
        across, width = rows.shape
        inputs = round_up(matrix.shape[1], depth)

        def in_panels(values: Array, down: int) -> Array:
            blocks = values.reshape(across, width // PANEL, PANEL, inputs // depth, down)
            return blocks.transpose(0, 3, 1, 4, 2).reshape(across, inputs // depth, -1)

        def by_group(values: Array) -> Array:
            (height, group), span = matrix.extent, self.span(depth)
            firsts = np.minimum(np.arange(0, inputs, span), matrix.shape[1] - 1)
            spread = values.astype(np.float32)[np.ix_(rows.ravel() // height, firsts // group)]
            spread[rows.ravel() < 0] = 0
            panels = in_panels(spread, depth // span)
            return padded(panels, (*panels.shape[:2], self.groups(depth, width)))

        codes = in_panels(padded(matrix.codes[rows.ravel()], (rows.size, inputs)), depth)
        parts = _packed(codes, self.format.stored_bits)
        parts += _planes(by_group(matrix.scales))[: self.scale_planes]
        if matrix.zeros is not None:
            parts.append(by_group(matrix.zeros).astype(np.uint8))
        if matrix.offsets is not None:
            parts += _planes(by_group(matrix.offsets))[: self.offset_planes]
        tiles = np.concatenate(parts, axis=-1)
        return padded(tiles, (*tiles.shape[:2], 2 * self.size(depth, width))).view(np.uint16)


def _packed(codes: Array, bits: int) -> list[Array]:
    """Six bits are the high four, and a plane in which a byte has the low two of four vectors."""
    if bits == 8:
        return [codes]
    if bits == 4:
        return [codes[..., ::2] | codes[..., 1::2] << 4]
    low = (codes & 3).reshape(*codes.shape[:-1], -1, 4, LANES)
    low = np.bitwise_or.reduce(low << np.arange(0, 8, 2, dtype=np.uint8)[:, None], axis=-2)
    return [*_packed(codes >> 2, 4), low.reshape(*codes.shape[:-1], -1)]


def _planes(values: Array) -> list[Array]:
    """The bytes of float32, with the sign moved to the end of the second.

    So a power of two needs just the first, a bfloat16 two, and a float16 three.
    """
    bits = values.astype(np.float32).view(np.uint32)
    planes = bits >> 23, bits >> 15 & 0xFE | bits >> 31, bits >> 8, bits
    return [plane.astype(np.uint8) for plane in planes]


def _planes_needed(values: Array) -> int:
    return max((i + 1 for i, plane in enumerate(_planes(values)) if plane.any()), default=1)
