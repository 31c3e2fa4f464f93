import json
import random
import subprocess
import sys
import textwrap

import pytest

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.source import reader, scan_source
from tests.source.custom_model import CONFIGURATION, MODELING

AUTO_MAP = {"AutoConfig": "settings.HeronConfig", "AutoModel": "modeling.HeronForCausalLM"}


def scan(modeling=MODELING, **config):
    code = {"modeling.py": modeling, "settings.py": CONFIGURATION}
    found = scan_source(ModelSource("heron", {"auto_map": AUTO_MAP, **config}, custom_code=code))
    return {(operation.path, operation.layer): operation for operation in found.operations}


def model(constructor="pass", forward="return x", top=""):
    def indented(text):
        return textwrap.indent(textwrap.dedent(text), " " * 8)

    return (
        f"import torch\nfrom torch import nn\n{top}\nclass HeronForCausalLM(nn.Module):\n"
        f"    def __init__(self, config):\n{indented(constructor)}\n"
        f"    def forward(self, x):\n{indented(forward)}\n"
    )


def test_layers_counts_and_kinds_come_from_the_code_and_its_defaults():
    assert {key: (found.count, found.kind) for key, found in scan().items()} == {
        ("", "HeronForCausalLM"): (1, "layer"),
        ("blocks.*", "Block"): (6, "pointwise"),
        ("blocks.*.norm", "Pebble"): (6, "rms_norm"),
        ("blocks.*.mixer", "Looker"): (6, "attention"),
        ("blocks.*.ffn", "FakeAttention"): (2, "pointwise"),
        ("blocks.*.ffn.inner", "Linear"): (2, "linear"),
        ("blocks.*.ffn", "Crowd"): (4, "moe_experts"),
        ("blocks.*.ffn.members.*", "FakeAttention"): (16, "pointwise"),
        ("blocks.*.ffn.members.*.inner", "Linear"): (16, "linear"),
    }
    assert {found.placement for found in scan().values()} == {"unknown"}


def test_counts_follow_random_configs():
    rng = random.Random(0)
    for _ in range(8):
        layers, dense, experts = rng.randint(5, 90), rng.randint(0, 4), rng.randint(2, 300)
        found = scan(num_hidden_layers=layers, dense_layers=dense, experts=experts, norm="layer")
        assert found["blocks.*.norm", "LayerNorm"].count == layers
        assert found["blocks.*.ffn.members.*.inner", "Linear"].count == (layers - dense) * experts
        assert ("blocks.*.norm", "Pebble") not in found


def test_only_the_branches_of_this_config_are_listed():
    plain, capped = (scan(cap=cap)["blocks.*.mixer", "Looker"] for cap in (None, 30.0))
    assert plain.attributes == {
        "calls": ["matmul", "softmax"],
        "same_as": None,
        "likely_gap": False,
    }
    assert capped.attributes["likely_gap"]
    assert "tanh" in capped.remark


def test_the_same_code_is_found_under_other_names():
    assert scan()["blocks.*.norm", "Pebble"].remark == "same code as LlamaRMSNorm"


@pytest.mark.parametrize(
    ("old", "new"),
    [("pow(2)", "pow(4)"), ("mean(-1", "mean(-2"), ("x.to(before)", "power.to(before)")],
)
def test_nearly_the_same_code_is_not_the_same(old, new):
    assert scan(MODELING.replace(old, new))["blocks.*.norm", "Pebble"].attributes["same_as"] is None


def test_unusual_and_foreign_calls_are_likely_gaps():
    code = model(forward="return fused.mix(torch.fft.rfft(x))", top="import fused")
    assert scan(code)["", "HeronForCausalLM"].remark == "likely gap: calls rfft, fused.mix"


def test_an_undecided_branch_gives_both_layers_and_says_so():
    constructor = "self.norm = fast.Norm(8) if fast.is_ready() else nn.LayerNorm(8)"
    found = scan(model(constructor, top="import fast"))
    assert "not settled" in found["norm", "LayerNorm"].remark
    assert found["norm", "Norm"].attributes["likely_gap"]


def test_a_layer_that_cannot_be_followed_is_reported():
    found = scan(model("self.tower = build(config)", top="from .absent import build"))
    assert found["tower", "unresolved"].attributes["likely_gap"]


def test_layers_borrowed_from_transformers_are_followed():
    top = "from transformers import LlamaConfig, LlamaModel"
    found = scan(model("self.llm = LlamaModel(LlamaConfig(num_hidden_layers=3))", top=top))
    attention = found["llm.layers.*.self_attn", "LlamaAttention"]
    assert (attention.count, attention.attributes["same_as"]) == (3, "LlamaAttention")


def test_nothing_is_run_and_torch_is_not_imported(tmp_path):
    marker = tmp_path / "ran"
    write = f"open({marker.as_posix()!r}, 'w')"
    (tmp_path / "modeling.py").write_text(model(f"{write}; eval({write!r})", write, top=write))
    (tmp_path / "config.json").write_text(json.dumps({"auto_map": AUTO_MAP}))
    program = (
        "import sys\nfrom iron_analyze.inputs.resolve import resolve\n"
        "from iron_analyze.source import scan_source\n"
        "print(scan_source(resolve(sys.argv[1])).architecture, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.split() == ["HeronForCausalLM", "False"]
    assert not marker.exists()


@pytest.mark.parametrize(
    "statement",
    [
        "x = 10 ** 10 ** 10",
        "x = [0] * 10 ** 12",
        "x = list(range(10 ** 12))",
        "x = '%999999999999d' % 1",
        "x = 1 / 0; y = {}[1]; z = None + 1",
        "x = []\nfor _ in range(200): x = [x, x]\ny = str(x), x == x, {1: 2}.get(x)",
        "self.again = HeronForCausalLM(config)",
        "self.me = self",
    ],
)
def test_runaway_values_do_not_stop_the_scan(statement):
    assert ("last", "Linear") in scan(model(f"{statement}\nself.last = nn.Linear(1, 1)"))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("class A:\n  def f(:", "line 2"),
        ("x = " + "1 + " * 900 + "1", "nested"),
        ("x = " + "(" * 300 + "1" + ")" * 300, "nested"),
        ("#" * 2**21, "too large"),
        ("x = 1", "defines no class HeronForCausalLM"),
        (model("while True: pass"), "too long"),
    ],
    ids=["syntax", "long sum", "brackets", "size", "no class", "endless"],
)
def test_unreadable_code_is_refused(code, expected, monkeypatch):
    monkeypatch.setattr(reader, "MAX_STEPS", 10_000)
    with pytest.raises(IronAnalyzeError, match=expected):
        scan(code)
