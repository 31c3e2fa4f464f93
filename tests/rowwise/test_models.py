"""A sample of benchmarks/rowwise_coverage.py: from transformers' own layers to closed gaps."""

import pytest

from benchmarks.rowwise_coverage import activations, faults
from iron_analyze.scaffolding.rowwise.support import closes_unaided


@pytest.mark.parametrize("name", ["hardswish", "sqrtsoftplus", "xielu"])
def test_an_activation_is_scaffolded_and_passes_on_both_devices(tmp_path, name):
    ((_, target),) = activations([name])
    assert target.operations
    assert all(map(closes_unaided, target.operations))
    assert faults(target, tmp_path) == ([], [])
