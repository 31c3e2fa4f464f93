"""What the codes of each format mean."""

from typing import NamedTuple


class Format(NamedTuple):
    """An unsigned integer, or with `exponent_bits` a sign, an exponent and a mantissa."""

    bits: int
    exponent_bits: int = 0
    #: Codes from this magnitude on are infinities or NaN.
    first_special: int | None = None

    @property
    def stored_bits(self) -> int:
        """What a code takes in a tile."""
        if self.exponent_bits:
            return self.bits
        return 4 if self.bits <= 4 else 8

    @property
    def mantissa_bits(self) -> int:
        return self.bits - 1 - self.exponent_bits

    @property
    def exponent_bias(self) -> int:
        return (1 << self.exponent_bits >> 1) - 1


_E2M1, _E4M3 = Format(4, 2), Format(8, 4, first_special=0x7F)

FORMATS = {
    **{f"int{bits}": Format(bits) for bits in range(2, 9)},
    "fp8_e4m3": _E4M3,
    "fp8_e5m2": Format(8, 5, first_special=0x7C),
    "mxfp8": _E4M3,
    "mxfp6_e2m3": Format(6, 2),
    "mxfp6_e3m2": Format(6, 3),
    "mxfp4": _E2M1,
    "nvfp4": _E2M1,
}
