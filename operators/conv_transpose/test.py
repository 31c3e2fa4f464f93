import pytest

from iron_analyze.operators.common.convolution.testing import assert_convolves
from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.conv_transpose.op import ConvTranspose
from iron_analyze.operators.conv_transpose.reference import reference

CASES = {
    "one element": ((1, 1, 1), (1, 1, 3), {"stride": 2}),
    "HiFi-GAN": ((1, 128, 50), (128, 64, 16), {"stride": 8, "padding": 4}),
    "HiFi-GAN, last": ((1, 64, 1000), (64, 32, 4), {"stride": 2, "padding": 1}),
    "EnCodec": ((1, 64, 33), (64, 32, 10), {"stride": 5}),
    "Mimi": ((1, 512, 13), (512, 1, 4), {"stride": 2, "groups": 512}),
    "odd sizes": ((2, 9, 17), (9, 5, 5), {"stride": 3, "padding": 7, "output_padding": 2}),
    "SAM": ((1, 64, 16, 16), (64, 32, 2, 2), {"stride": 2}),
    "ViTPose": ((1, 32, 16, 12), (32, 32, 4, 4), {"stride": 2, "padding": 1}),
    "DPT": ((1, 24, 9, 9), (24, 24, 4, 4), {"stride": 4}),
    "CLIPSeg": ((1, 64, 6, 6), (64, 1, 16, 16), {"stride": 16}),
    "dilated groups": (
        (2, 6, 5, 7),
        (6, 4, 3, 2),
        {"stride": (1, 2), "padding": (1, 0), "dilation": (2, 3), "groups": 2},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    x, weight, settings = CASES[name]
    channels = weight[1] * settings.get("groups", 1)
    assert_convolves(ConvTranspose, reference, x, weight, channels, **settings)


def test_three_dimensions_are_refused():
    with pytest.raises(ValueError, match="needs rank at most 2, found 3"):
        ConvTranspose()(normal(1, 2, 3, 3, 3), normal(2, 2, 2, 2, 2))
