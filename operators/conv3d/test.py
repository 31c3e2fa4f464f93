import pytest

from iron_analyze.operators.common.convolution.testing import assert_convolves
from iron_analyze.operators.conv3d.op import Conv3d
from iron_analyze.operators.conv3d.reference import reference

CASES = {
    "3 to 16": ((1, 3, 8, 16, 16), (16, 3, 3, 3, 3), {"padding": 1}),
    "16 to 16": ((1, 16, 8, 16, 16), (16, 16, 3, 3, 3), {"padding": 1}),
    "16 groups": ((1, 16, 8, 16, 16), (16, 1, 3, 3, 3), {"padding": 1, "groups": 16}),
    "stride 2": ((1, 16, 8, 16, 16), (32, 16, 3, 3, 3), {"stride": 2, "padding": 1}),
    "pointwise": ((1, 32, 8, 16, 16), (64, 32, 1, 1, 1), {}),
    "one element": ((1, 1, 1, 1, 1), (1, 1, 1, 1, 1), {}),
    "odd sizes": (
        (2, 5, 7, 5, 9),
        (9, 5, 2, 3, 2),
        {"stride": (2, 1, 3), "padding": (2, 0, 1), "dilation": (3, 1, 2)},
    ),
    "Qwen-VL patches": ((64, 3, 2, 14, 14), (320, 3, 2, 14, 14), {"stride": (2, 14, 14)}),
    "VideoMAE patches": ((1, 3, 4, 64, 224), (96, 3, 2, 16, 16), {"stride": (2, 16, 16)}),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    x, weight, settings = CASES[name]
    assert_convolves(Conv3d, reference, x, weight, **settings)
