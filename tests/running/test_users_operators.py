"""A scaffolded operator, given with `--operators`."""

import subprocess
import sys

import pytest

import iron_analyze
from iron_analyze.emulator.errors import DesignError
from iron_analyze.running import catalogue
from iron_analyze.running.launcher import Launcher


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


@pytest.mark.parametrize("model_type", ["mamba", "lfm2"])
def test_a_convolution_that_is_always_causal_takes_a_carried_state(monkeypatch, model_type):
    def as_scaffolded(folder, bundled=catalogue._operator_class):
        if folder.name != "conv1d":
            return bundled(folder)
        return lambda *, groups: bundled(folder)(groups=groups, causal=True)

    monkeypatch.setattr(catalogue, "_operator_class", as_scaffolded)
    found = iron_analyze.run(model_type, random_weights=True, max_tokens=3)
    assert (found.agrees, found.npu_flops_share) == (True, 1)


def test_an_operators_fault_keeps_its_own_hint(monkeypatch):
    def faulty(*given, **named):
        raise DesignError("kernel-build", "the kernel does not compile", None, "mend kernel.cc")

    monkeypatch.setattr(Launcher, "__call__", faulty)
    with pytest.raises(iron_analyze.IronAnalyzeError, match="does not compile") as failure:
        iron_analyze.run("llama", random_weights=True)
    assert failure.value.hint == "mend kernel.cc"
