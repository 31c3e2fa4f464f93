"""What `check` may promise of an operation without generating anything."""

import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.rowwise_operators import build, failures, operation
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Operation, Tensor
from iron_analyze.scaffolding.rowwise.description import describe, variants
from iron_analyze.scaffolding.rowwise.support import closes_unaided, handles


@pytest.mark.parametrize(
    "formula",
    [
        "tanh(x * 0.02) * 50",
        "x * clamp(x + 3, 0, 6) * 0.166666667",
        "(erf((x - 0.707107) * 2.50663) + 1) * 0.5",
        "layer_norm(x, 1e-05) * w + w2",
        "softmax(x * 0.125 + y)",
        "x * rsqrt(mean(x * x) * 128 + 1e-06)",
        "halves",
    ],
)
def test_usual_layers_are_promised(formula):
    assert closes_unaided(operation(formula))


@pytest.mark.parametrize(
    "formula",
    ["sigmoid(x) - 0.3", "softplus(x * 15) * 0.0666", "sigmoid(x) * y + sigmoid(-x) * y - y"],
    ids=["cancels at its root", "overflows on the way", "cancels everywhere"],
)
def test_what_compiles_but_fails_is_not_promised(tmp_path, formula):
    found = operation(formula)
    assert handles([found])
    assert not closes_unaided(found)
    assert failures(build(tmp_path, found), "npu2")


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (operation("sin(x)"), "has no sin"),
        (replace(operation("x + y"), outputs=(Tensor((4,), "int64"),)), "works on int64"),
        (replace(operation("x + y"), placement="host"), "not arithmetic on rows"),
        (Operation("reduce", {"rows": 1, "width": 4}), "neither pointwise nor row-wise"),
        (Operation("pointwise", {"calls": 3}), "not arithmetic on rows"),
        (operation("x + tile"), "not named as a scan names them"),
    ],
)
def test_other_operations_are_refused_with_a_reason(found, reason):
    assert not handles([found])
    assert not closes_unaided(found)
    with pytest.raises(IronAnalyzeError, match=reason):
        describe([found])


def test_one_operator_serves_formulas_that_differ_in_finite_constants():
    formulas = ["clamp(x, -7, 7)", "clamp(x, -inf, 7)", "clamp(x, 0, 6)", "relu(x)"]
    first, second, third, fourth = map(operation, formulas)
    assert variants([first, second, third, fourth]) == [[first, third], [second], [fourth]]
    assert describe([first, third]).parameters == {"constant": (-7, 0), "constant2": (7, 6)}
    assert not handles([first, second])


@pytest.mark.parametrize(
    ("prefill", "decode", "merged"),
    [
        ("tiled", "row", "tiled"),
        ("column", "scalar", "column"),
        ("row", "full", "row"),
        ("column", "row", "full"),
    ],
)
def test_an_operand_takes_the_role_that_serves_both_phases(prefill, decode, merged):
    operations = [operation("x * y", 64, y=prefill), operation("x * y", 1, y=decode)]
    assert describe(operations).roles["y"] == merged


def test_asking_imports_nothing_heavy():
    code = (
        "import sys, iron_analyze.scaffolding.rowwise.support;"
        "sys.exit(bool({'numpy', 'torch', 'jinja2', 'libcst'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
