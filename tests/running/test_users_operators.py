"""A scaffolded operator, given with `--operators`."""

import subprocess
import sys

import pytest

import iron_analyze


def test_an_operator_is_used_once_tested_and_a_note_says_when_it_is_not(tmp_path, llama):
    def run(model_type):
        return iron_analyze.run(model_type, random_weights=True, max_tokens=1, operators=tmp_path)

    iron_analyze.scaffold(
        "phi", layer="pointwise-fused", output=tmp_path, registries="iron", seq_len=8
    )
    folder = tmp_path / "pointwise_fused"
    with pytest.warns(UserWarning, match="is left out"):
        iron_analyze.convert(llama, operators=tmp_path)
    (note,) = run("phi").notes
    assert note.startswith(f"{folder} is left out")

    subprocess.run([sys.executable, "-m", "iron_analyze", "test", folder], check=True)
    found = run("phi")
    assert (found.agrees, found.notes) == (True, ())
    assert "operators.pointwise_fused" in {each.kernel for each in found.operations}
    assert run("gpt2").notes == (f"{folder} ran no operation.",)
