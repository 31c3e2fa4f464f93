"""A sample of benchmarks/rowwise_random.py."""

import pytest

from benchmarks.rowwise_operators import build
from benchmarks.rowwise_random import AGREEING, agreement, random_operation
from iron_analyze.registry.kinds import DEVICES


@pytest.mark.parametrize("seed", range(12))
def test_a_random_formula_agrees_with_numpy(tmp_path, seed):
    found = random_operation(seed)
    assert agreement(found, build(tmp_path, found), DEVICES[seed % 2]) >= AGREEING, found.attributes
