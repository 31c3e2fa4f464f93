"""A quantised matrix on the host, whichever checkpoint it came from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import ceil_div
from iron_analyze.operators.common.quantized.formats import FORMATS

#: The inputs that the kernel unpacks at once, under one scale.
RUN = 16


@dataclass(frozen=True, eq=False)
class Quantized:
    """(value(code) - zero) * scale + offset, with a row for each output.

    `codes` has one code in each byte. One scale, zero and offset cover a `block` of (rows,
    inputs); without one, they cover a row, or the matrix if there is just one. Only integer
    formats have zeros, by default 2 ** (bits - 1), and offsets.
    """

    format: str
    codes: Array
    scales: Array
    zeros: Array | None = None
    offsets: Array | None = None
    block: tuple[int, int] | None = None
    #: The input that each column of `codes` stands for, where groups are not runs of inputs.
    order: Array | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {self.format}")
        self._check_codes()
        self._check_parameters()
        inputs = np.arange(self.shape[1])
        if self.order is not None and not np.array_equal(np.sort(self.order), inputs):
            raise ValueError("order must name each input once")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def extent(self) -> tuple[int, int]:
        """The rows and the inputs under one scale."""
        return self.block or (1 if len(self.scales) > 1 else self.shape[0], self.shape[1])

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """As `check` names them."""
        is_grouped = self.block is not None and self.block[0] == 1
        return {
            "format": self.format,
            "group_size": self.extent[1] if is_grouped else None,
            "block": None if is_grouped else self.block,
            "zero_point": self.zeros is not None or self.offsets is not None,
            "out_features": self.shape[0],
            "in_features": self.shape[1],
        }

    @classmethod
    def stacked(cls, parts: Sequence["Quantized"]) -> "Quantized":
        """One above the other, such as an expert's gate and up projections."""

        def kind(part: Quantized) -> tuple[Any, ...]:
            order = None if part.order is None else part.order.tolist()
            return part.format, part.extent[1], part.zeros is None, part.offsets is None, order

        first = parts[0]
        if any(kind(part) != kind(first) for part in parts):
            raise ValueError("only matrices that are quantised in the same way can be stacked")
        arrays: dict[str, Any] = {"codes": np.concatenate([part.codes for part in parts])}
        for name in ("scales", "zeros", "offsets"):
            if getattr(first, name) is not None:
                rows = (getattr(p, name)[np.arange(p.shape[0]) // p.extent[0]] for p in parts)
                arrays[name] = np.concatenate(list(rows))
        return replace(first, **arrays, block=first.block and (1, first.block[1]))

    def _check_codes(self) -> None:
        codes, kind = self.codes, FORMATS[self.format]
        if codes.dtype != np.uint8 or codes.ndim != 2 or not codes.size:
            raise ValueError(f"codes must be a matrix of uint8, not {codes.shape} {codes.dtype}")
        if (largest := int(codes.max())) >> kind.bits:
            raise ValueError(f"{self.format} has no code {largest}: give one code in each byte")
        if kind.first_special and (codes & 0x7F).max() >= kind.first_special:
            raise ValueError(f"the codes hold an infinity or a NaN of {self.format}")

    def _check_parameters(self) -> None:
        if self.scales.ndim != 2:
            raise ValueError(f"scales must be a matrix, not {self.scales.shape}")
        if self.block and (min(self.block) < 1 or self.block[1] % RUN):
            raise ValueError(f"a scale must cover a multiple of {RUN} inputs, not {self.block}")
        grid = tuple(map(ceil_div, self.shape, self.extent))
        for name in ("scales", "zeros", "offsets"):
            if (values := getattr(self, name)) is None:
                continue
            if values.shape != grid:
                raise ValueError(f"{name} must have the shape {grid}, not {values.shape}")
            if not np.isfinite(values).all():
                raise ValueError(f"{name} hold an infinity or a NaN")
            if name != "scales" and FORMATS[self.format].exponent_bits:
                raise ValueError(f"{self.format} has no {name}")
        if self.zeros is not None and not np.isin(self.zeros, np.arange(256)).all():
            raise ValueError("zeros must be whole numbers from 0 to 255: pass others as offsets")
