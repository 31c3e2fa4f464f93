"""Lifting from code that nobody has seen before."""

import random

import pytest
import torch

import iron_analyze
from iron_analyze import IronAnalyzeError
from tests.lifting.running import TOY_CONFIG, lifted, reference_of, run_test, toy_code

_UNARY = ["torch.tanh({})", "F.silu({})", "{}.sigmoid()", "{}.float().abs()", "F.softplus({})"]
_UNARY += ["({} * self.cap)", "({} * self.weight)", "{}.softmax(-1)", "{}.clamp(max=self.cap)"]
_UNARY += ["({0} - {0}.mean(-1, keepdim=True))", "({} + (1 + self.weight))"]


def lift_toy(saved, body, layer="Layer", **config):
    model = saved(TOY_CONFIG | config, toy=toy_code(Layer=body))
    return lifted(model, layer, trust_remote_code=True, seq_len=32)


def random_body(generator):
    names, lines = ["x"], []
    for _ in range(generator.randint(1, 3)):
        value = generator.choice(_UNARY).format(names[-1])
        if generator.random() < 0.4:
            value += f" {generator.choice('+-*')} {generator.choice(names)}"
        names.append(generator.choice(["x", "w", "hidden", f"step{len(names)}"]))
        lines.append(f"{names[-1]} = {value}")
    return "\n".join([*lines, f"return {names[-1]}"])


def test_random_layers(saved):
    generator = random.Random(0)
    bodies = {f"Layer{index}": random_body(generator) for index in range(24)}
    model = saved(TOY_CONFIG, toy=toy_code(**bodies))
    results = [lifted(model, name, trust_remote_code=True, seq_len=32) for name in bodies]
    for result in results:
        run_test(result)
    assert all(result.from_source for result in results)


@pytest.mark.parametrize("capped", [False, True])
def test_only_the_branch_that_the_config_takes_is_kept(saved, capped):
    body = """
    if self.capped:
        x = torch.tanh(x / self.cap)
    else:
        x = torch.sigmoid(x)
    return x * self.weight
    """
    result = lift_toy(saved, body, capped=capped)
    assert ("torch.tanh" in result.reference, "torch.sigmoid" in result.reference) == (
        capped,
        not capped,
    )
    assert "licence not stated" in " ".join(result.reference.split())
    run_test(result)


def test_an_operation_is_cut_out_of_a_longer_statement(saved):
    result = lift_toy(saved, "return self.other(F.silu(self.other(x)) * x)", "Layer:pointwise")
    assert result.reference.rstrip().endswith("return F.silu(x) * y")
    run_test(result)


def test_operands_are_left_as_they_were(saved):
    result = lift_toy(saved, "x = self.other(x)\nx *= self.cap\nreturn x.add_(self.weight)")
    x, w = torch.ones(2, 3), torch.ones(3)
    assert reference_of(result.reference)(x, w).eq(4).all() and x.eq(1).all()
    run_test(result)


def test_what_cannot_be_lifted_is_written_from_the_trace_and_says_so(saved):
    result = lift_toy(saved, "for _ in range(3):\n    x = torch.tanh(x) + 1\nreturn x")
    assert not result.from_source and "Written from the calls" in result.reference
    run_test(result)


def test_a_division_by_a_weight_takes_its_inverse(saved):
    result = lift_toy(saved, "return torch.tanh(x) / self.weight")
    x, w = torch.ones(1, 2), torch.full((2,), 4.0)
    torch.testing.assert_close(reference_of(result.reference)(x, w), torch.tanh(x) * 4)
    run_test(result)


@pytest.mark.parametrize(
    "body",
    [
        "return F.prelu(x, self.weight[:1])",
        "gate = self.other(x)[..., :2] + self.weight[:2]\n"
        "return gate.sigmoid().unsqueeze(-1) * x.unflatten(-1, (2, 32))",
        "scores = x.sum(-1)[:, None] * x.mean(-1)[..., None]\n"
        "return (scores.cumsum(1) - scores.cumsum(2).logsumexp(-1, keepdim=True)).exp()",
        "return self.other(x).masked_fill(x > 0, torch.finfo(x.dtype).min)",
        "return (self.other(x) > 0.1).cumsum(1).to(x.dtype)",
    ],
    ids=["scalar with axes", "repeating column", "sum over tokens", "mask", "comparison"],
)
def test_operands_in_awkward_shapes_are_still_compared(saved, body):
    model = saved(TOY_CONFIG, toy=toy_code(Layer=body))
    gaps = iron_analyze.check(model, registries="iron", trust_remote_code=True, seq_len=32).gaps
    by_formula = [gap.id for gap in gaps if gap.kind in ("pointwise", "rowwise")]
    assert by_formula
    for name in by_formula:
        result = lifted(model, name, trust_remote_code=True, seq_len=32)
        assert not result.untested
        run_test(result)


def test_a_call_with_no_writer_of_its_own(saved):
    result = lift_toy(saved, "return x.cumsum(1)")
    assert "aten.cumsum(x, 1)" in result.reference
    run_test(result)


def test_a_layer_that_was_only_read_has_no_reference(saved):
    model = saved(TOY_CONFIG, toy=toy_code(Layer="return x.cumsum(1)"))
    with pytest.raises(IronAnalyzeError, match="no reference can be written"):
        lifted(model, "Layer")


def test_text_of_a_config_stays_text(saved, tmp_path):
    hostile = f'"""\nimport pathlib; pathlib.Path({str(tmp_path / "ran")!r}).touch()\n"""\\'
    result = lift_toy(saved, "return x.tanh() * x", note=hostile, pattern="M*-" * 40)
    run_test(result)
    assert not (tmp_path / "ran").exists()
