import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.rearrange.op import Rearrange
from iron_analyze.operators.rearrange.reference import reference


def stack(count, width):
    return [width] * count, np.arange(count * width).reshape(count, width).T


def pad(width, before, after, mode="constant", **settings):
    return [width], np.pad(np.arange(width), (before, after), mode, **settings)


def shuffled(width, count):
    return [width], np.random.default_rng(0).integers(-1, width, count)


# Rows, and then the sources' widths and the places.
CASES = {
    "one element": (1, [1], [0]),
    "one column": (4099, [3], [1]),
    "only the constant": (5, [0], [-1, -1, -1]),
    "RoFormer's pairs": (1537, *stack(2, 32)),
    "four boxes": (300, *stack(4, 1)),
    "Mllama's five layers": (37, *stack(5, 1280)),
    "a sink after the logits": (70, [2048, 1], np.arange(2049)),
    "a carried state": (1024, [4, 0, 1], np.arange(5)),
    "causal padding": (65, *pad(2048, 3, 0, constant_values=-1)),
    "a long reflected signal": (3, *pad(24_001, 3, 3, "reflect")),
    "XLNet's shift": (33, [4095], np.arange(2048)),
    "flipped taps": (2050, [4], np.arange(4)[::-1]),
    "random places in short rows": (40, *shuffled(33, 1021)),
    "random places in a row longer than L1": (2, *shuffled(100_001, 300)),
}


def assert_rearranges(*sources, places, fill=0.0):
    result = Rearrange(fill=fill)(*sources, places=places)
    assert result.dtype == bfloat16
    wanted = reference(*sources, places=places, fill=fill)
    np.testing.assert_array_equal(result.astype(np.float32), wanted, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_patterns(name):
    rows, widths, places = CASES[name]
    sources = [normal(rows, width, seed=seed) for seed, width in enumerate(widths)]
    assert_rearranges(*sources, places=places, fill=-np.inf)


@pytest.mark.parametrize("step", [1, -1], ids=["vector", "scalar"])
def test_every_number_keeps_its_bits(step):
    bits = np.arange(256 * 257).astype(np.uint16).reshape(256, 257)
    result = Rearrange()(bits.view(bfloat16), places=np.arange(257)[::step])
    np.testing.assert_array_equal(result.view(np.uint16), bits[:, ::step])


def test_sources_that_are_not_contiguous():
    assert_rearranges(normal(5, 3, 2).T, normal(2, 3, 8)[..., ::2], places=[8, 0, -1, 5, 4])


@pytest.mark.parametrize(
    ("sources", "places", "message"),
    [
        ([], [0], "give sources"),
        ([normal(2, 3), normal(3, 3)], [0], "differ only in their last axis"),
        ([normal(2, 3)], [3], "from -1 to 2, not from 3 to 3"),
        ([normal(2, 3)], [-2], "from -1 to 2, not from -2 to -2"),
        ([normal(2, 3)], [0.0], "integers, not float64"),
        ([normal(0, 3)], [0], "size at least 1, found 0"),
        ([normal(2**15, 1)], [0] * (2**13 + 1), "result size at most 268435456"),
        ([np.ones(3)], [0], "must be bfloat16, not float64"),
    ],
)
def test_refusals(sources, places, message):
    with pytest.raises(ValueError, match=message):
        Rearrange()(*sources, places=places)
