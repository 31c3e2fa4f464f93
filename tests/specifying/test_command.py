import io
import json
import subprocess
import sys

import pytest
from rich.console import Console
from typer.testing import CliRunner

import iron_analyze
from iron_analyze.cli.app import app
from iron_analyze.specifying.terminal import print_markdown

ARGUMENTS = ["spec", "mixtral", "--registry", "iron"]


def run(*words):
    return CliRunner().invoke(app, [*ARGUMENTS, *map(str, words)], catch_exceptions=False)


def test_without_a_layer_it_lists_the_gaps():
    assert "`moe_router`, missing, in `MixtralTopKRouter`" in run().stdout
    listed = json.loads(run("--json").stdout)["gaps"]
    assert [gap["id"] for gap in listed] == ["moe_experts", "moe_router"]


def test_a_pipe_a_file_and_the_library_agree(tmp_path):
    words = ["--layer", "moe_router", "--device", "npu1", "--seq-len", 96]
    document = iron_analyze.spec(
        "mixtral", "moe_router", registries="iron", device="npu1", seq_len=96
    )
    printed = run(*words)
    assert (printed.exit_code, printed.stdout) == (0, document.to_markdown())
    assert "96x4096" in printed.stdout and "--device npu1 --seq-len 96" in printed.stdout
    assert run(*words, "-o", tmp_path / "new" / "a.md").stdout == ""
    assert (tmp_path / "new" / "a.md").read_text() == printed.stdout
    assert json.loads(run(*words, "--json").stdout) == document.to_dict()


def test_a_failure_leaves_the_file_alone(tmp_path):
    file = tmp_path / "a.md"
    file.write_text("notes")
    with pytest.raises(iron_analyze.IronAnalyzeError, match="has no layer"):
        run("--layer", "nothing", "-o", file)
    for unwritable in (tmp_path, file / "b.md", ""):
        with pytest.raises(iron_analyze.IronAnalyzeError, match="cannot be written"):
            run("-o", unwritable)
    assert file.read_text() == "notes"


def test_a_terminal_of_80_columns_loses_nothing():
    console = Console(file=io.StringIO(), width=80)
    markdown = iron_analyze.spec("gpt_oss", "moe_experts", registries="iron").to_markdown()
    print_markdown(console, markdown + "\n[bold red]as typed[/]\n")
    shown = console.file.getvalue()
    assert max(map(len, shown.splitlines())) <= 80
    assert "…" not in shown and "```" not in shown
    assert "128x2880x5760" in shown and "[bold red]as typed[/]" in shown


def test_a_repeated_spec_needs_no_torch():
    first = run("--layer", "moe_router").stdout
    code = (
        "import sys, iron_analyze\n"
        "spec = iron_analyze.spec('mixtral', 'moe_router', registries='iron')\n"
        "print(spec.to_markdown(), end='')\n"
        "assert not {'torch', 'libcst'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == first
