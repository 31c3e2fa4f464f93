"""What `check` and `kernels` print, and the status that they end with."""

import json
import subprocess
import sys

import pytest

from iron_analyze.cli.app import app
from tests.check.configs import TINY_LLAMA, TINY_MIXTRAL


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command in this process, against upstream's kernels, at 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            app([*map(str, arguments), "--registry", "iron"])
        return stop.value.code, *capsys.readouterr()

    return command


def program(*arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "iron_analyze", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_supported_model(run, saved):
    status, out, err = run("check", saved(TINY_LLAMA))
    assert (status, err) == (0, "")
    assert out.splitlines()[1:4] == [
        "Verdict: supported on npu2",
        "Prefill: the NPU can take 100% of FLOPs and 100% of bytes",
        "Decode:  the NPU can take 100% of FLOPs and 100% of bytes",
    ]


@pytest.mark.parametrize("model", ["mixtral", "qwen3_next", "resnet"])
def test_a_report_with_gaps_fits_two_screens(run, model):
    status, out, _ = run("check", model)
    assert status == 1
    assert len(out.splitlines()) <= 80
    # A command is never broken, so that it can be copied.
    assert max(len(line) for line in out.splitlines() if "next:" not in line) <= 80
    assert "\x1b" not in out
    for label in ("where:", "why:", "way:", "next:  iron-analyze "):
        assert label in out


def test_json_keeps_the_contract(run, saved):
    status, out, _ = run("check", saved(TINY_LLAMA), saved(TINY_MIXTRAL), "--json")
    llama, mixtral = map(json.loads, out.splitlines())
    assert (status, llama["verdict"], mixtral["verdict"]) == (1, "supported", "gaps")
    assert {name: llama[name] for name in ("schema", "device", "seq_len", "batch", "scan")} == {
        "schema": 1,
        "device": "npu2",
        "seq_len": 2048,
        "batch": 1,
        "scan": "trace",
    }
    attention = next(found for found in llama["operations"] if found["kind"] == "attention")
    assert attention["path"] == "model.layers.*.self_attn"
    assert attention["inputs"][0] == {"shape": [1, 2, 2048, 64], "dtype": "bfloat16"}
    assert (attention["layer"], attention["count"]) == ("LlamaAttention", 2)
    assert (attention["status"], attention["kernels"]) == ("native", ["iron.MHA"])
    assert {"id", "kind", "layer", "status", "reason"} <= mixtral["gaps"][0].keys()


def test_several_models_are_compared(run):
    out = run("check", "mixtral", "qwen3_next")[1]
    shared, own = out.split("Shared gaps")[1].split("Gaps of one model")
    assert "moe_experts" in shared
    assert "gated_delta_rule" in own


def test_one_bad_model_does_not_cost_the_others_their_reports(run, saved, tmp_path):
    status, out, err = run("check", tmp_path / "absent", saved(TINY_LLAMA), "--json")
    assert (status, json.loads(out)["verdict"]) == (2, "supported")
    assert "absent" in err


def test_names_stay_text(run, saved):
    folder = saved(TINY_MIXTRAL)
    odd = folder.rename(folder.with_name("[red]my $(model); é"))
    out = run("check", odd)[1]
    assert out.splitlines()[0] == str(odd)
    assert f"'{odd}' --registry iron --layer" in out


def test_a_next_command_does_not_turn_a_folder_into_an_option(run, saved, tmp_path, monkeypatch):
    saved(TINY_MIXTRAL).rename(tmp_path / "-moe")
    monkeypatch.chdir(tmp_path)
    assert "iron-analyze spec ./-moe --registry" in run("check", "./-moe")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--device", "npu3"], "'npu3' is not a device"),
        (["--seq-len", "0"], "seq_len cannot be 0"),
        (["--batch", "-1"], "batch cannot be -1"),
        (["--registry", "absent.toml"], "absent.toml"),
        (["--operators", "absent"], "absent"),
        (["--registry", "~no-such-user.toml"], "~no-such-user.toml"),
        (["--operators", "~no-such-user"], "~no-such-user"),
    ],
)
def test_a_bad_option_gets_one_line_and_a_hint(arguments, cause):
    done = program("check", "llama", *arguments)
    error, hint = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in error
    assert hint.startswith("hint: ")


def test_a_tilde_that_names_no_user_stays_text(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    assert run("scaffold", "phi", "--layer", "pointwise-fused", "-o", "~no-such-user")[0] == 0
    assert (tmp_path / "~no-such-user" / "pointwise_fused" / "kernel.cc").is_file()


@pytest.mark.parametrize("option", ["--registry", "--operators"])
def test_a_missing_registry_is_not_blamed_on_its_format(run, option):
    assert f"hint: give {option} " in run("check", "llama", option, "iron,bundled")[2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_attention_heads": 3}, "heads"),
        ({"hidden_act": "no-such-function"}, "no-such-function"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps"),
        ({"num_hidden_layers": 10**8}, "num_hidden_layers"),
    ],
)
def test_a_config_that_cannot_be_built_names_the_cause(run, saved, change, cause):
    status, out, err = run("check", saved(TINY_LLAMA | change))
    assert (status, out, len(err.splitlines())) == (2, "", 2)
    assert cause in err


def test_kernels_are_listed(run):
    listed = json.loads(run("kernels", "--json")[1])
    assert "iron.MHA" in run("kernels", "--kind", "attention")[1]
    assert all(entry["source"] and entry["formula"] and entry["evidence"] for entry in listed)


def test_quick_commands_import_nothing_heavy(run, saved):
    model = saved(TINY_MIXTRAL)
    run("check", model)
    for arguments in (["check", model], ["kernels"], ["--help"]):
        done = program(*arguments, python_options=["-X", "importtime"])
        imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
        assert done.stdout
        assert "typer" in imported
        assert not imported & {"torch", "transformers", "numpy", "libcst", "jinja2", "pydantic"}


@pytest.mark.parametrize("command", ["check", "survey", "test"])
def test_a_usage_line_has_one_ellipsis(command):
    assert program(command, "--help").stdout.splitlines()[0].count("...") == 1


@pytest.mark.parametrize("command", ["check", "survey"])
def test_a_page_is_written_though_the_reader_of_the_report_has_gone(command, saved, tmp_path):
    page = tmp_path / "page.html"
    words = [sys.executable, "-m", "iron_analyze", command, saved(TINY_LLAMA), "--html", page]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert "supported" in page.read_text(encoding="utf-8")
