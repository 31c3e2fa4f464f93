"""`iron-analyze test` and the pytest option, as a user runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from iron_analyze.emulator.testing import results

OPERATOR = Path(__file__).with_name("scale")
PROGRAM = "from iron_analyze.cli.app import main; main()"


def python(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )


def command(*arguments, **options):
    return python("-c", PROGRAM, "test", *arguments, **options)


def operator(folder, test):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "test.py").write_text(test)
    return folder


def test_the_report_fits_80_columns_and_says_what_is_modelled():
    run = command(OPERATOR)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "pass  test_scale[65536]" in run.stdout
    assert "modelled, not measured" in run.stdout
    assert run.stdout.endswith("2 passed (emulated, not run on an NPU)\n")
    assert max(map(len, run.stdout.splitlines())) <= 80
    assert "\x1b" not in run.stdout


def test_json_has_the_error_and_the_costs():
    report = json.loads(command(OPERATOR, "--json", "--device", "npu1", "-k", "65536").stdout)
    assert (report["passed"], report["device"], report["evidence"]) == (True, "npu1", "emulated")
    (test,) = report["tests"]
    (launch,) = test["launches"]
    assert 1e-4 < test["relative_l2_error"] < 2**-8
    assert launch["dram_read_bytes"] == launch["dram_written_bytes"] == 131072
    assert launch["channel_bytes"]["x3"] == 32768
    assert [(core["calls"], core["l1_bytes"]) for core in launch["cores"]] == [(16, 9216)] * 4
    assert launch["modelled"]["bottleneck"] == "launch"


def test_a_crash_a_hang_or_an_exit_costs_one_test(tmp_path):
    tests = (
        "import os, time\n"
        "def test_first(): pass\n"
        "def test_crash(): os.abort()\n"
        "def test_hang(): time.sleep(600)\n"
        "def test_exit(): os._exit(0)\n"
        "def test_last(): pass\n"
    )
    run = command(operator(tmp_path, tests), "--json", "--timeout", 6)
    ran = json.loads(run.stdout)["tests"]
    assert run.returncode == 1
    assert [test["outcome"] for test in ran] == ["passed", *["failed"] * 3, "passed"]
    assert ran[1]["message"].startswith("the test's process")
    assert ran[2]["message"].startswith("stopped after 6 s")
    assert "ended with status 0" in ran[3]["message"]


def test_operators_in_one_folder_keep_their_modules_apart_and_fail_alone(tmp_path):
    for name in ("a good one", "broken"):
        shutil.copytree(OPERATOR, tmp_path / name)
    design = tmp_path / "broken" / "design.py"
    design.write_text(design.read_text().replace(", wait=True", ""))
    operator(tmp_path / "unfinished", "import aie.iron\nundefined_name\n")
    operator(tmp_path / "typo", "\ndef (\n")
    run = command(".", "-k", "8192", cwd=tmp_path)
    assert "test.py:2: SyntaxError: invalid syntax" in run.stdout
    assert run.returncode == 1
    assert "design.py:37: [not-awaited]" in run.stdout
    assert "test.py:2: NameError: name 'undefined_name' is not defined" in run.stdout
    assert "3 failed, 1 passed" in run.stdout


def test_skipped_or_absent_tests_are_no_pass(tmp_path):
    operator(tmp_path / "one", "import pytest\ndef test_later(): pytest.skip('to do')\n")
    operator(tmp_path / "all", "import pytest\npytest.skip('no use', allow_module_level=True)\n")
    operator(tmp_path / "none", "")
    run = command(".", cwd=tmp_path)
    assert run.returncode == 1
    assert "skip  test_later\n      to do" in run.stdout
    assert "skip  test.py\n      no use" in run.stdout
    assert run.stdout.count("ran, so it has not passed") == 3


def test_only_a_whole_run_that_launches_a_design_is_evidence():
    def result(keyword, launches):
        tests = [results.TestResult("test_it", "passed", launches=launches)]
        return results.OperatorResult("scale", "npu2", "emulated", keyword, tests)

    assert result(None, [{}]).passed_in_full
    assert not result("8192", [{}]).passed_in_full
    assert not result(None, []).passed_in_full


def test_a_test_may_state_its_own_error(tmp_path):
    test = "def test_it(record_property): record_property('relative_l2_error', 0.25)\n"
    output = command(operator(tmp_path, test), PYTEST_ADDOPTS="--deselect test.py").stdout
    assert "2.5e-01" in output
    assert "launched a design" in " ".join(output.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing does not exist"),
        (["."], "has no test.py"),
        ([OPERATOR / "design.py"], "is not a folder"),
        ([OPERATOR, "--device", "npu3"], "unknown device 'npu3'"),
        ([OPERATOR, "-k", "malformed ("], "'-k': malformed ("),
        ([OPERATOR, "--json", "-k", "scale and other(n=1)"], "do not support call parameters"),
    ],
)
def test_bad_input_is_an_error(tmp_path, arguments, message):
    run = command(*arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr


def test_hardware_uses_the_installed_package_or_says_what_to_install(tmp_path):
    package = tmp_path / "site" / "aie"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise ImportError('not installed')")
    folder = operator(tmp_path / "op", "from aie.iron import MOCK\ndef test_it(): assert MOCK\n")
    environment = {"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    run = command(folder, "--hardware", **environment)
    assert run.returncode == 2
    assert "llvm-aie" in run.stderr

    (package / "__init__.py").write_text("")
    (package / "iron.py").write_text("MOCK = True\nclass NPU1: pass\nget_current_device = NPU1\n")
    assert "1 passed (on hardware)" in command(folder, "--hardware", **environment).stdout
    run = command(folder, "--hardware", "--device", "npu2", **environment)
    assert "the attached NPU is npu1, not npu2" in run.stderr

    cheat = "from iron_analyze.emulator.session import emulate\n(held := emulate()).__enter__()\n"
    shutil.copytree(OPERATOR, folder, dirs_exist_ok=True)
    (folder / "conftest.py").write_text(cheat)
    assert "ran on the emulator" in command(folder, "--hardware", **environment).stdout


def test_the_pytest_option_runs_the_same_file(tmp_path):
    shutil.copytree(OPERATOR, tmp_path, dirs_exist_ok=True)
    (tmp_path / "conftest.py").write_text("import aie.iron\n")
    run = python("-m", "pytest", "test.py", "--emulate-npu", "npu2", cwd=tmp_path)
    assert "2 passed" in run.stdout


def test_the_light_modules_import_nothing_heavy():
    def loaded_by(*modules):
        imports = "; ".join(f"import iron_analyze.emulator.{module}" for module in modules)
        return set(python("-c", f"import sys; {imports}; print(*sys.modules)").stdout.split())

    light = loaded_by("pytest_plugin", "devices", "timing", "launches", "testing.command")
    assert "iron_analyze.emulator.timing" in light
    assert not light & {"numpy", "aie", "ziglang"}
    whole = loaded_by("session")
    assert "numpy" in whole
    assert not whole & {"torch", "aie"}
