import numpy as np
import pytest

from iron_analyze.operators.common.convolution.testing import assert_convolves
from iron_analyze.operators.common.testing import RELATIVE_L2_BFP16, assert_close, normal
from iron_analyze.operators.conv2d.op import Conv2d
from iron_analyze.operators.conv2d.reference import reference

CASES = {
    "3 to 16": ((1, 3, 32, 32), (16, 3, 3, 3), {"padding": 1}),
    "16 to 16": ((1, 16, 32, 32), (16, 16, 3, 3), {"padding": 1}),
    "16 groups": ((1, 16, 32, 32), (16, 1, 3, 3), {"padding": 1, "groups": 16}),
    "stride 2": ((1, 16, 32, 32), (32, 16, 3, 3), {"stride": 2, "padding": 1}),
    "pointwise": ((1, 32, 32, 32), (64, 32, 1, 1), {}),
    "one element": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    "odd sizes": ((3, 9, 15, 17), (17, 9, 2, 3), {"stride": (2, 1), "padding": (3, 1)}),
    "dilated": ((1, 8, 40, 40), (8, 8, 3, 3), {"dilation": 36, "padding": 36}),
    "grouped": ((2, 24, 9, 10), (30, 8, 3, 3), {"groups": 3, "padding": 1}),
    "ResNeXt": ((1, 128, 28, 28), (128, 4, 3, 3), {"groups": 32, "padding": 1}),
    "two filters a channel": ((2, 6, 9, 33), (12, 1, 5, 5), {"groups": 6, "padding": 2}),
    "depthwise, stride 3": ((1, 4, 20, 20), (4, 1, 3, 3), {"groups": 4, "stride": 3}),
    "ResNet stem": ((1, 3, 64, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "ResNet 3x3": ((1, 256, 14, 14), (256, 256, 3, 3), {"padding": 1}),
    "ResNet 1x1": ((1, 512, 7, 7), (2048, 512, 1, 1), {}),
    "ResNet shortcut": ((1, 64, 56, 56), (128, 64, 1, 1), {"stride": 2}),
    "MobileNet": ((1, 96, 112, 112), (96, 1, 3, 3), {"groups": 96, "stride": 2, "padding_end": 1}),
    "ConvNeXt": ((1, 384, 14, 14), (384, 1, 7, 7), {"groups": 384, "padding": 3}),
    "ViT patches": ((1, 3, 224, 224), (192, 3, 16, 16), {"stride": 16}),
    "CLIP patches": ((2, 3, 56, 56), (40, 3, 14, 14), {"stride": 14}),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    x, weight, settings = CASES[name]
    assert_convolves(Conv2d, reference, x, weight, **settings)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (12, 1), (24, 2), (12, 12)])
def test_an_infinity_reaches_only_the_outputs_that_it_should(channels, groups):
    x, weight = normal(2, channels, 8, 10), normal(12, channels // groups, 3, 3)
    x[1, 0, 0, 0] = x[0, -1, -1, -1] = x[0, 1, 3, 9] = np.inf
    settings = {"padding": 1, "groups": groups}
    assert_close(Conv2d(**settings)(x, weight), reference(x, weight, **settings))


def test_a_packed_weight_serves_any_image():
    operator, weight, bias = Conv2d(padding=1), normal(20, 16, 3, 3), normal(20)
    packed = operator.pack(weight)
    for x in (normal(1, 16, 24, 24), normal(2, 16, 5, 6), normal(1, 16, 24, 24, seed=1)):
        assert_close(operator(x, packed, bias), reference(x, weight, bias, padding=1))


def test_bfp16():
    x, weight = normal(1, 32, 16, 16), normal(48, 32, 3, 3)
    assert_close(Conv2d(bfp16=True)(x, weight), reference(x, weight), RELATIVE_L2_BFP16)


@pytest.mark.parametrize(
    ("x", "weight", "settings", "message"),
    [
        ((1, 4, 8), (4, 4, 3, 3), {}, "must have 4 axes"),
        ((1, 5, 8, 8), (4, 2, 3, 3), {"groups": 2}, "do not fit in 2 group"),
        ((1, 4, 2, 8), (4, 4, 3, 3), {}, r"spans \(3, 3\), more than .* \(2, 8\)"),
        ((0, 4, 8, 8), (4, 4, 3, 3), {}, "empty"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"stride": 0}, "stride must be .* at least 1"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"padding": "same"}, "padding must be"),
        ((1, 4, 8, 8), (4, 4, 1, 1), {"stride": 2000}, "needs stride at most 1024"),
    ],
)
def test_refusals(x, weight, settings, message):
    with pytest.raises(ValueError, match=message):
        Conv2d(**settings)(normal(*x), normal(*weight))
