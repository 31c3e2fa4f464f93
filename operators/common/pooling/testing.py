"""The cases that the tests of both pools go through, as a shape and settings."""

from typing import Any

_STEM = {"kernel": 3, "stride": 2, "padding": 1}
_CLASSIC = [
    {"kernel": 2, "stride": 1},
    {"kernel": 2, "stride": 2},
    _STEM,
    {"kernel": 3, "stride": 3},
    {"kernel": 4, "stride": 4},
]

CASES: list[tuple[tuple[int, ...], dict[str, Any]]] = [
    *((shape, each) for shape in [(1, 16, 32, 32), (1, 8, 16, 16)] for each in _CLASSIC),
    ((1, 1, 1, 1), _STEM),
    ((1, 64, 112, 112), _STEM),
    ((1, 512, 7, 7), {"kernel": 3, "stride": 1, "padding": 1}),
    ((2, 3, 33, 31), {"kernel": (2, 3), "stride": (2, 1), "padding": (1, 0), "ceil_mode": True}),
    ((1, 5, 147, 147), {"kernel": 3, "stride": 2}),
    ((1, 1, 40, 4001), _STEM),
    ((1, 70, 1500), {"kernel": 2}),
    ((1, 3, 8, 16, 16), {"kernel": 2}),
    ((1, 40, 16, 16), {"output_size": 6}),
    ((1, 2, 5, 300), {"output_size": (7, 11)}),
    ((1, 70, 7, 7), {"output_size": 1}),
    # EfficientNet's head, whose one window is far larger than the plane.
    ((1, 9, 18, 18), {"kernel": 2560, "ceil_mode": True}),
    # Windows that no core holds.
    ((1, 2, 300, 260), {"output_size": 2}),
    ((1, 2, 9000), {"kernel": 5000, "stride": 1999}),
]
