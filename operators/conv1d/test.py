import numpy as np
import pytest

from iron_analyze.operators.common.convolution.testing import assert_convolves
from iron_analyze.operators.common.testing import assert_close, normal
from iron_analyze.operators.conv1d.op import Conv1d
from iron_analyze.operators.conv1d.reference import reference

CASES = {
    "one element": ((1, 1, 1), (1, 1, 1), {"padding": 1}),
    "odd sizes": ((3, 9, 47), (17, 9, 4), {"stride": 3, "padding": 2, "padding_end": 5}),
    "Whisper": ((1, 80, 300), (384, 80, 3), {"padding": 1}),
    "Whisper, strided": ((1, 384, 100), (384, 384, 3), {"stride": 2, "padding": 1}),
    "wav2vec2 samples": ((1, 1, 4000), (512, 1, 10), {"stride": 5}),
    "wav2vec2 positions": ((1, 96, 49), (96, 48, 128), {"padding": 64, "groups": 2}),
    "HiFi-GAN": ((1, 32, 1024), (32, 32, 11), {"padding": 25, "dilation": 5}),
    "Conformer": ((2, 144, 75), (144, 1, 31), {"padding": 15, "groups": 144}),
    "Mamba": ((1, 1536, 64), (1536, 1, 4), {"groups": 1536, "causal": True}),
    "long and causal": ((1, 5, 9001), (5, 1, 3), {"groups": 5, "causal": True, "dilation": 2}),
    "dense and causal": ((1, 16, 50), (24, 16, 7), {"causal": True}),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    x, weight, settings = CASES[name]
    assert_convolves(Conv1d, reference, x, weight, **settings)


@pytest.mark.parametrize(("taps", "spare"), [(1, 0), (3, 0), (4, 1), (13, 0)])
def test_a_carried_state_continues_the_sequence(taps, spare):
    operator = Conv1d(groups=40, causal=True)
    x, weight, bias = normal(2, 40, 37), normal(40, 1, taps), normal(40)
    state, outputs = np.zeros_like(x[..., : taps - 1 + spare]), []
    for piece in np.split(x, [34, 35, 36], axis=-1):
        output, state = operator(piece, weight, bias, state)
        outputs.append(output)
    expected = reference(x, weight, bias, groups=40, causal=True)
    assert_close(np.concatenate(outputs, axis=-1), expected)
    np.testing.assert_array_equal(state, x[..., 37 - (taps - 1 + spare) :])


def test_a_short_state_is_refused():
    with pytest.raises(ValueError, match=r"state must have the shape \(1, 8, 3\)"):
        Conv1d(groups=8, causal=True)(normal(1, 8, 5), normal(8, 1, 4), state=normal(1, 8, 2))
