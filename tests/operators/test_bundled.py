"""Every bundled operator's own test.py, on both devices, as `iron-analyze test` runs it."""

from pathlib import Path

import pytest

from iron_analyze import operators
from iron_analyze.emulator.testing.results import OperatorResult
from iron_analyze.emulator.testing.runner import Settings, run_tests

FOLDERS = sorted(entry.parent for entry in Path(operators.__file__).parent.glob("*/operator.toml"))
FILES = {"op.py", "design.py", "kernel.cc", "reference.py", "test.py", "operator.toml"}


@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_operator_passes_its_own_tests(folder, device):
    assert FILES.issubset(file.name for file in folder.iterdir())
    results = list(run_tests(folder, Settings(device, False, None, timeout_s=300)))
    assert [(test.name, test.message) for test in results if test.outcome == "failed"] == []
    assert OperatorResult(str(folder), device, "emulated", None, results).passed_in_full
