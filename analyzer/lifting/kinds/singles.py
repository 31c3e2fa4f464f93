"""Operations that are one call into torch, so that their source has nothing else to lift."""

from torch import nn

from iron_analyze.lifting.calls import Replay
from iron_analyze.lifting.draft import Draft, from_template
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.observing import Site, uses_in
from iron_analyze.lifting.probe import Probe
from iron_analyze.scan.recognise import arithmetic
from iron_analyze.scan.recognise.group import MATMULS
from iron_analyze.scan.trace.graph import Node

_TEST_OUTPUTS = 48
_WINDOWS = ("conv1d", "conv2d", "conv3d", "conv_transpose")
_REDUCERS = {
    **{name: f"x.{name}(1)" for name in ("mean", "sum", "logsumexp")},
    **{name: f"x.a{name}(1)" for name in ("max", "min")},
    **{name: f"x.{name}(1, correction={{correction}})" for name in ("var", "std")},
    **dict.fromkeys(["norm", "l2_norm"], "torch.linalg.vector_norm(x, {ord}, 1)"),
}


def reference(site: Site) -> Draft:
    kind, attributes, node = site.group.kind, site.group.attributes, site.own[-1]
    bias = ["bias"] * bool(attributes.get("bias"))
    if kind in ("linear", "matmul"):
        product = next(node for node in site.own if node.name in MATMULS)
        factors = {name: product.argument(name, 1) for name in ("alpha", "beta")}
        return from_template("product", ["x", "w", *bias], **factors)
    if kind in _WINDOWS:
        return from_template("convolution", ["x", "weight", *bias], kind=kind, a=attributes)
    if kind.endswith("_pool") and not (attributes["adaptive"] or attributes["indices"]):
        return from_template("pool", ["x"], kind=kind, a=attributes)
    if kind == "group_norm":
        affine = ["weight", "bias"] * attributes["affine"]
        return from_template("group_norm", ["x", *affine], a=attributes)
    if kind == "reduce" and attributes["function"] in _REDUCERS:
        correction = node.argument("correction")
        settings = {
            "ord": node.argument("ord"),
            "correction": 1 if correction is None else correction,
        }
        lines = [f"return {_REDUCERS[attributes['function']].format(**settings)}"]
        about = "Reduces the middle axis of x, which is (outer, width, inner)."
        return from_template("calls", ["x"], about=about, lines=lines)
    if kind == "embedding" and node.name == "embedding":
        about = "The rows of the table that the indices name."
        return from_template(
            "calls", ["table", "indices"], about=about, lines=["return table[indices]"]
        )
    names = ["x", *(f"x{index + 1}" for index in range(1, len(node.inputs)))][: len(node.inputs)]
    if len(set(node.inputs)) != len(names):
        raise UnliftableError("it reads one tensor twice")
    line = Replay(dict(zip(node.inputs, names, strict=True))).statements([node])[0]
    about = f"The operands are the tensors of torch's {node.name}, in its order."
    return from_template("calls", names, about=about, lines=[f"return {line.partition(' = ')[2]}"])


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    kind, attributes, node = site.group.kind, site.group.attributes, site.own[-1]
    if kind == "random":
        raise UnliftableError("its result is random")
    if kind in ("linear", "matmul"):
        operands, expected = _product(site, probe)
    else:
        if isinstance(probe.layer, nn.Embedding):
            probe.weight("weight", (_TEST_OUTPUTS, attributes["width"]))
        tensors = node.inputs[: len(draft.operands)]
        read = [(use, node) for use in tensors]
        if site.own[0].name == "constant_pad_nd":
            read[0] = (site.own[0].inputs[0], site.own[0])
        operands, expected = [probe.operand(*pair) for pair in read], probe.result(node)
    if kind in _WINDOWS and site.own[0].name == "cat":
        operands[0] += f"[..., {site.own[0].inputs[0].shape[-1]}:]"
    if kind in _WINDOWS and attributes["causal"]:
        expected += "[..., : actual.shape[-1]]"
    if kind == "reduce" and attributes["function"] in _REDUCERS:
        operands[0] += _reduced_in_middle(node)
    lines = [f"{name} = {text}" for name, text in zip(draft.operands, operands, strict=False)]
    actual = f"reference({', '.join(draft.operands[: len(operands)])})"
    if kind not in ("max_pool", "group_norm", "reduce", "embedding") and len(node.outputs) > 1:
        actual += "[0]"
    reshaped = ".reshape_as(actual)" * (kind in ("linear", "matmul", "reduce"))
    return "\n".join([*lines, f"actual = {actual}", f"expected = {expected}{reshaped}"])


def _product(site: Site, probe: Probe) -> tuple[list[str], str]:
    layer, attributes = probe.layer, site.group.attributes
    if type(layer).forward is nn.Linear.forward and uses_in(probe.invocation.args):
        operands = ["inputs['input']"]
        operands += [probe.weight("weight", (_TEST_OUTPUTS, attributes["in_features"])) + ".T"]
        operands += [probe.weight("bias", (_TEST_OUTPUTS,))] if attributes["bias"] else []
        probe.needs_output = True
        return operands, "output"
    product = next(node for node in site.own if node.name in MATMULS)
    operands = [probe.operand(use) for use in site.group.inputs]
    expected = probe.result(site.own[-1])
    if site.group.inputs[0] is not product.inputs[-2]:
        # The layer has the weight on the left, so everything is transposed.
        operands[:2], expected = [f"{text}.mT" for text in operands[:2]], f"{expected}.mT"
    return operands, expected


def _reduced_in_middle(node: Node) -> str:
    axes, rank = tuple(arithmetic.reduced_axes(node)), len(node.inputs[0].shape)
    last = tuple(range(rank - len(axes), rank))
    moved = f".movedim({axes}, {last})" * (axes != last)
    return f"{moved}.flatten({rank - len(axes)}).unsqueeze(0).flatten(0, -2).unsqueeze(-1)"
