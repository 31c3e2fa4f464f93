"""The storage format of one quantised weight."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    """How one matrix is stored.

    One scale covers a `block` of (rows, columns), or `group_size` inputs of one row, or the whole
    matrix if `per_tensor`, or else one row.
    """

    method: str
    format: str
    bits: int
    group_size: int | None = None
    block: tuple[int, int] | None = None
    #: Whether each group has an offset of its own.
    zero_point: bool = False
    #: If false, only `method` can be relied on, and `stored_bytes` counts `bits` per weight.
    understood: bool = True
    per_tensor: bool = False
    scale_bits: int = 16
    #: Stored for each scale. GPTQ stores them even when they are all the same.
    zero_bits: int = 0
    #: Bits that a code occupies, where codes are not packed.
    container_bits: int | None = None
    #: The scales of a row are padded to a multiple of this.
    scales_multiple: int = 1
    #: Whether each input has an int32 that names its group.
    group_index: bool = False
    #: Scales are themselves quantised, with a float32 for this many of them.
    scale_group_size: int | None = None
    #: Code books, global scales and the like, once per matrix.
    fixed_bytes: int = 0

    def stored_bytes(self, shape: tuple[int, ...]) -> int:
        """Bytes in the checkpoint for (..., out_features, in_features), without the bias."""
        *stack, rows, columns = (1, *shape)
        total = _ceil_div(rows * columns * (self.container_bits or self.bits), 8)
        if self.understood:
            scales = self._scale_count(rows, columns)
            total += _ceil_div(scales * (self.scale_bits + self.zero_bits), 8) + self.fixed_bytes
            if self.group_index:
                total += 4 * columns
            if self.scale_group_size:
                total += 4 * _ceil_div(scales, self.scale_group_size)
        return math.prod(stack) * total

    def describe(self) -> str:
        """A phrase such as "int4 in groups of 128 with zero points"."""
        if self.block:
            extent = f"in blocks of {self.block[0]}x{self.block[1]}"
        elif self.group_size:
            extent = f"in groups of {self.group_size}"
        else:
            extent = "per tensor" if self.per_tensor else "per channel"
        return f"{self.format} {extent}{' with zero points' if self.zero_point else ''}"

    def _scale_count(self, rows: int, columns: int) -> int:
        if self.per_tensor:
            return 1
        if self.method == "bitsandbytes" and self.group_size:
            # Its groups run through the flattened matrix, across the ends of rows.
            return _ceil_div(rows * columns, self.group_size)
        height, width = self.block or (1, self.group_size or max(columns, 1))
        per_row = _ceil_div(_ceil_div(columns, width), self.scales_multiple) * self.scales_multiple
        return _ceil_div(rows, height) * per_row


def _ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
