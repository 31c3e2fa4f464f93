"""`scaffold` as users meet it."""

import re
import subprocess
from pathlib import Path

import pytest
from ruff import find_ruff_bin
from typer.testing import CliRunner

import iron_analyze
from iron_analyze import IronAnalyzeError
from iron_analyze.cli.app import app
from iron_analyze.registry.records import digest_of, record_run
from iron_analyze.scaffolding.tiled.files import MARKER
from tests.scaffolding.folders import imported, save_config

SIX_FILES = {"op.py", "design.py", "kernel.cc", "reference.py", "test.py", "operator.toml"}
GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


def texts(root):
    return {path.relative_to(root): path.read_text() for path in root.glob("*/*.*")}


@pytest.fixture
def jamba(tmp_path):
    sizes = {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 64}
    return save_config(tmp_path, "jamba", **sizes, _name_or_path='../"""\n*/ import os')


def test_every_gap_gets_an_operator_whose_entries_close_it(tmp_path, jamba):
    options = {"registries": "iron", "seq_len": 64}
    result = iron_analyze.scaffold(jamba, tmp_path / "ops", **options)
    gaps = [gap.id for gap in iron_analyze.check(jamba, **options).gaps]
    assert {"selective_scan", "moe_router", "moe_experts"} <= set(gaps)
    assert list(dict.fromkeys(each.gap for each in result.operators)) == gaps

    untested = iron_analyze.check(jamba, operators=tmp_path / "ops", **options)
    assert [gap.id for gap in untested.gaps] == gaps
    for operator in result.operators:
        assert {path.name for path in operator.files} >= SIX_FILES
        assert (MARKER in (operator.folder / "kernel.cc").read_text()) != operator.complete
        assert any(str(operator.folder) in note for note in untested.notes)
        record_run(operator.folder, digest_of(operator.folder), "npu2", "emulated", True)
    assert iron_analyze.check(jamba, operators=tmp_path / "ops", **options).gaps == ()


def test_an_operator_in_use_keeps_its_folder(tmp_path):
    options = {"layer": "moe_router", "registries": "iron", "seq_len": 64, "force": True}
    folders = []
    for experts in (4, 6, 8):
        config = save_config(tmp_path, "mixtral", num_local_experts=experts)
        (written,) = iron_analyze.scaffold(config, tmp_path, operators=folders, **options).operators
        record_run(written.folder, digest_of(written.folder), "npu2", "emulated", True)
        folders.append(written.folder)
    assert [folder.name for folder in folders[1:]] == ["moe_router_experts", "moe_router_experts_2"]


def test_output_is_repeatable_tidy_and_stands_alone(tmp_path, jamba):
    for name in ("first", "second"):
        result = iron_analyze.scaffold(jamba, tmp_path / name, registries="iron", seq_len=64)
    assert texts(tmp_path / "first") == texts(tmp_path / "second")
    assert not any("iron_analyze" in text for text in texts(tmp_path / "first").values())
    for folder in (tmp_path, result.operators[0].folder):
        for command in (["check"], ["format", "--check"]):
            subprocess.run([find_ruff_bin(), *command, "--isolated", "-n"], cwd=folder, check=True)


def test_the_command_prints_what_to_run_next(tmp_path, jamba, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["scaffold", "config.json", "--layer", "moe_router", "-o", "my ops"]
    arguments += ["--device", "npu1", "--registry", "iron"]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "my ops/moe_router/kernel.cc" in printed
    assert "iron-analyze test 'my ops/moe_router' --device npu1\n" in printed
    assert "check config.json --device npu1 --registry iron --operators 'my ops'\n" in printed
    assert "--force" in str(CliRunner().invoke(app, arguments).exception)
    assert CliRunner().invoke(app, [*arguments, "--force"]).exit_code == 0


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([], "either --layer or --all"),
        (["--all", "--layer", "moe_router"], "either --layer or --all"),
        (["--layer", "moe_ruoter"], "nearest are moe_router"),
    ],
)
def test_a_bad_choice_writes_nothing(tmp_path, jamba, choice, message):
    arguments = ["scaffold", str(jamba), "-o", str(tmp_path / "ops"), "--registry", "iron"]
    with pytest.raises(IronAnalyzeError, match=message):
        CliRunner().invoke(app, [*arguments, *choice], catch_exceptions=False)
    assert not (tmp_path / "ops").exists()


def test_an_operator_refuses_operands_that_do_not_fit(tmp_path, jamba):
    (operator,) = iron_analyze.scaffold(
        jamba, tmp_path, layer="moe_router", registries="iron"
    ).operators
    with imported(operator.folder) as test:
        x, w = map(test.to_numpy, test.operands(tokens=3, hidden_size=64, experts=16))
        with pytest.raises(ValueError, match="w has hidden_size 64, not 32"):
            test.MoeRouter()(x[:, :32], w)
        with pytest.raises(ValueError, match=r"experts must be one of \[16\], not 8"):
            test.MoeRouter()(x, w[:, :8])


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_the_guides_kernel_body_passes(tmp_path, device):
    (body,) = re.findall(r"```cpp\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    config = save_config(tmp_path, "phi", num_attention_heads=1, intermediate_size=128)
    result = iron_analyze.scaffold(config, tmp_path, layer="linear-bias", registries="iron")
    (operator,) = result.operators
    kernel = operator.folder / "kernel.cc"
    kernel.write_text(kernel.read_text().replace(f"// {MARKER}", body))
    with imported(operator.folder, device=device) as test:
        test.test_operator_matches_reference("small")
