import json
import subprocess
import sys

import pytest

import iron_analyze


def survey(*arguments):
    command = [sys.executable, "-m", "iron_analyze", "survey", "--registry", "iron", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_json_keeps_the_contract_and_the_table_fits_the_terminal(tmp_path):
    models = ["--jobs", "1", "qwen3_moe", "qwen3", "dbrx", str(tmp_path / "absent")]
    done = survey("--json", *models)
    assert (done.returncode, done.stderr) == (1, "")
    found = json.loads(done.stdout)
    moe, dense, unbuilt, absent = found["models"]
    assert (moe["type"], moe["scan"], moe["verdict"]) == ("qwen3_moe", "trace", "gaps")
    assert (moe["error"], moe["similar"], dense["verdict"]) == (None, "qwen3", "supported")
    assert moe["modalities"] == ["text"]
    assert unbuilt["scan"] == "source" and "cannot be built" in unbuilt["error"]
    assert absent["scan"] is None and "no such file" in absent["error"]
    gaps = {gap["kind"]: gap for gap in found["gaps"]}
    assert gaps["moe_experts"]["blocks"] >= 1 and gaps["moe_experts"]["unlocks"] == 0

    table = survey(*models).stdout
    assert "2 traced, 1 read from source, 1 failed" in table
    assert max(map(len, table.splitlines())) <= 80


def test_status_2_when_no_model_could_be_checked(tmp_path):
    done = survey(str(tmp_path / "absent"))
    assert done.returncode == 2 and "no model could be checked" in done.stderr


@pytest.mark.parametrize("option", [{"jobs": 0}, {"timeout": 0}, {"device": "gpu"}, {"batch": 0}])
def test_a_bad_option_is_refused(option):
    [(name, value)] = option.items()
    with pytest.raises(iron_analyze.IronAnalyzeError, match=f"{name} cannot be {value}|'{value}'"):
        iron_analyze.survey(["llama"], **option)


def test_support_by_emulated_kernels_is_owned_up_to():
    models = ["mixtral", "llama"]
    caution = "kernels not known to have run on an NPU are used by 1 of the 2 supported"
    printed = survey("--jobs", "1", "--registry", "bundled", *models).stdout
    assert caution in " ".join(printed.split())
    assert caution in iron_analyze.survey(models, jobs=1).to_html()
    assert not iron_analyze.survey(models, jobs=1, registries="iron").caution
