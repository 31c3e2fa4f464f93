"""Generated operators pass their own tests, and close the gaps that they were made for."""

import ast
import tomllib

import numpy as np
import pytest

from benchmarks.rowwise_operators import NAME, build, failures, loaded, operation
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.timing import RATES
from iron_analyze.registry import match
from iron_analyze.registry.loading import entries_of
from iron_analyze.scaffolding.rowwise.files import operator_files
from iron_analyze.scaffolding.rowwise.tiling import tiling_of

NORM = "rms_norm(x, 1e-06) * w"
SAMPLE = {
    "two epsilons": [operation(NORM, width=2304), operation("rms_norm(x, 0.5) * w", 1, 2304)],
    "long rows": [operation("layer_norm(x, 1e-05) * w + w2", 9, 8192)],
    "rows sent again": [operation("softmax(x * y + w)", 3, 40001, y="column", w="scalar")],
    "a sum": [operation("x / sqrt(mean(x * x) * 48) * w", width=48, w="tiled")],
    "both ropes": [operation("halves", width=96), operation("pairs", width=64)],
    "one input": [operation("gelu(x)")],
    "five operands": [operation("x * w + y * sigmoid(z) - w2", z="tiled", w2="scalar")],
}


@pytest.mark.parametrize(
    ("operations", "device"),
    [
        pytest.param(operations, device, id=f"{label} on {device}")
        for index, (label, operations) in enumerate(SAMPLE.items())
        for device in [["npu1", "npu2"][index % 2]]
    ],
)
def test_an_operator_passes_and_serves_its_operations(tmp_path, operations, device):
    assert failures(build(tmp_path, *operations), device) == []
    kernels = entries_of(tmp_path, "own")
    assert {match(each, kernels, device).status for each in operations} == {"native"}


@pytest.mark.parametrize(
    ("found", "right", "wrong"),
    [
        (operation("gelu(x)"), "vm::gelu(", "vm::gelu_tanh("),
        (operation("softmax(x)", width=50), "<WIDTH, STRIDE>", "<STRIDE, STRIDE>"),
        (operation("x * y + w"), "  begin();\n", ""),
    ],
    ids=["a near function", "padding counted", "rounding down"],
)
def test_the_generated_test_finds_a_small_fault(tmp_path, found, right, wrong):
    kernel = build(tmp_path, found) / "kernel.cc"
    assert right in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(right, wrong))
    failed = failures(tmp_path, "npu2")
    assert failed
    assert all("AssertionError" in each or "assert" in each for each in failed)


def test_the_operator_refuses_just_what_its_entry_refuses(tmp_path):
    kernels = entries_of(build(tmp_path, operation(NORM)), "own")
    widest = kernels[0].limits["width"].max
    assert match(operation(NORM, width=widest), kernels, "npu2").status == "native"
    assert match(operation(NORM, width=widest + 1), kernels, "npu2").status == "missing"
    with loaded(tmp_path) as operator:
        np.testing.assert_array_equal(operator(np.ones((2, widest)), np.ones(widest)), 1)
        with pytest.raises(ValueError, match=f"width must be at most {widest}"):
            operator(np.ones((2, widest + 1)), np.ones(widest + 1))


def test_operands_broadcast_as_in_transformers(tmp_path):
    generator = np.random.default_rng(0)
    x = generator.integers(-9, 9, (2, 3, 5, 128))
    cos, sin = generator.integers(-3, 3, (2, 2, 1, 5, 64))
    a, b = np.split(x, 2, -1)
    with loaded(build(tmp_path, operation("halves", width=128))) as rope:
        actual = rope(x, cos, sin).astype(int)
        with pytest.raises(ValueError, match="ends in 64"):
            rope(x, x, x)
    np.testing.assert_array_equal(actual, np.concat([a * cos - b * sin, b * cos + a * sin], -1))


def test_the_spec_gives_the_tiling_that_runs_at_the_roofline(tmp_path):
    found = operation("silu(x) * w", 1024, 2048)
    x = np.ones((1024, 2048), np.float32)
    with loaded(build(tmp_path, found)) as operator, record_launches() as launches:
        operator(x, x[0])
    (launch,), (tiling,) = launches, tiling_of([found], "npu2")
    assert len(launch.cores) == tiling.cores == 32
    assert launch.cores[0].l1_bytes == sum(tiling.l1.values())
    assert sum(core.scalar_ops for core in launch.cores) < x.size / 16
    roofline = 4 * x.size / RATES["npu2"].dram_bytes_per_s
    assert roofline > 0.8 * (launch.modelled.seconds - launch.modelled.launch_s)


@pytest.mark.parametrize("operations", SAMPLE.values(), ids=SAMPLE)
def test_files_stand_alone_and_keep_a_source_as_text(operations):
    source = 'a """ layer\\\nimport os */ \n#error'
    files = operator_files(operations, NAME, source)
    assert files == operator_files(operations, NAME, source)
    assert "\n#error" not in files["kernel.cc"]
    assert tomllib.loads(files["operator.toml"])["format"] == 1
    nodes = [n for name in files if name.endswith(".py") for n in ast.walk(ast.parse(files[name]))]
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    assert not {name.partition(".")[0] for name in imported} & {"iron_analyze", "os"}
