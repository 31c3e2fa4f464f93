"""Names the tensors of a traced operation as its equations do."""

from collections.abc import Iterator

from iron_analyze.lifting.observing import Site
from iron_analyze.registry import Operation
from iron_analyze.scan.recognise.group import describe, distinct, source, stored_weight
from iron_analyze.scan.storage import wildcard
from iron_analyze.scan.trace.graph import Node, Origin, Use
from iron_analyze.specifying.facts import Operand

_INPUTS = {
    "attention": ("q", "k", "v"),
    "moe_experts": ("x", "indices"),
    "embedding": ("table", "indices"),
    **dict.fromkeys(["linear", "matmul", "moe_router"], ("x", "w", "bias")),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "conv_transpose"], ("x", "w", "bias")),
    "group_norm": ("x", "w", "bias"),
}
#: transformers' names for the arguments of a recurrence, where the equations have others.
_ARGUMENTS = {
    "hidden_states": "x",
    "query": "q",
    "key": "k",
    "value": "v",
    "delta_bias": "dt_bias",
    **dict.fromkeys(["initial_state", "initial_states"], "state"),
}
_ROLES = {Origin.KNOWN: "table", Origin.WEIGHT: "weight", Origin.ACTIVATION: "input"}


def operands_of(site: Site, phase: str) -> list[Operand]:
    group = site.group
    found = [_operand(site, name, use, phase) for name, use in _inputs(site)]
    if group.kind == "moe_experts":
        choices = [group.attributes["tokens"], group.attributes["top_k"]]
        found[1:] = [Operand("indices", "input", choices, found[1].dtype)]
        found.append(Operand("weights", "input", choices, found[0].dtype))
    if group.parts.get("batch_norm"):
        found[2:] = [_folded_bias(site, group.parts["batch_norm"], found[1].dtype)]
    found += _other_weights(site, {operand.parameter for operand in found})
    for name, use in zip(_result_names(site), group.outputs, strict=False):
        role = "state" if name == "next state" else "output"
        found.append(Operand(name, role, list(use.shape), describe(use).dtype))
    return found


def unpacking_operands(operation: Operation) -> list[Operand]:
    a, (codes,), (result,) = operation.attributes, operation.inputs, operation.outputs
    *stack, rows, columns = codes.shape
    height, width = a["block"] or (1, a["group_size"] or columns)
    grid = [*stack, -(-rows // height), -(-columns // width)]
    return [
        Operand("codes", "weight", list(codes.shape), codes.dtype),
        Operand("scales", "weight", grid, "as stored"),
        *[Operand("zeros", "weight", grid, "as stored")] * bool(a["zero_point"]),
        Operand("result", "output", list(result.shape), result.dtype),
    ]


def _result_names(site: Site) -> list[str]:
    count = len(site.group.outputs)
    if site.group.kind == "moe_router":
        return ["weights", "indices"][-count:]
    if site.own[0].function is None and count == 2:
        return ["result", "next state"]
    return ["result", *(f"result{number}" for number in range(2, count + 1))]


def _inputs(site: Site) -> Iterator[tuple[str, Use]]:
    group, node = site.group, site.own[0]
    keywords = {name: item for name, item in node.kwargs.items() if isinstance(item, Use)}
    if node.function is None and keywords and len(keywords) == len(group.inputs):
        yield from ((_ARGUMENTS.get(name, name), use) for name, use in keywords.items())
        return
    names = list(group.attributes.get("operands", _INPUTS.get(group.kind, ("x",))))
    if group.kind == "rope":
        names += ["cos", "sin"] if len(group.inputs) > 2 else ["cos + i sin"]
    names += [f"x{index + 1}" for index in range(len(names), len(group.inputs))]
    yield from zip(names, group.inputs, strict=False)
    if group.kind == "attention" and group.attributes["bias"]:
        terms = (use for node in site.own if node.name == "add" for use in node.inputs)
        outside = [use for use in terms if use.node not in group.nodes]
        yield from (("bias", use) for use in sorted(outside, key=distinct)[-1:])


def _operand(site: Site, name: str, use: Use, phase: str) -> Operand:
    role, weight = _ROLES[use.origin], stored_weight(use)
    is_cache = site.group.kind == "attention" and phase == "decode" and name in ("k", "v")
    if name == "state" or is_cache:
        role = "state"
    parameter = _relative(site, weight.name) if weight else ""
    shape = list(use.shape)
    if site.own[0].function is None:
        # The step of a recurrence is given its weights spread over the state.
        shape = [size if stride else 1 for size, stride in zip(*use.layout[:2], strict=True)]
    return Operand(name, role, shape, describe(use).dtype, parameter)


def _folded_bias(site: Site, norm: Node, dtype: str) -> Operand:
    """A batch norm after a convolution is folded into its weight and its bias."""
    source_module = wildcard(norm.call.path) if norm.call else ""
    return Operand("bias", "weight", [site.group.attributes["out_channels"]], dtype, source_module)


def _other_weights(site: Site, listed: set[str]) -> Iterator[Operand]:
    """The weights that the calls read and that the scan does not count among the inputs."""
    for node in site.own:
        for use in node.inputs:
            weight = stored_weight(source(use))
            if weight is not None and (name := _relative(site, weight.name)) not in listed:
                listed.add(name)
                dtype = str(weight.dtype).removeprefix("torch.")
                label = name
                if site.group.kind == "moe_router" and node.name == "add":
                    label = "selection_bias" if site.group.attributes["selection_bias"] else name
                yield Operand(label, "weight", list(weight.layout.shape), dtype, name)


def _relative(site: Site, name: str) -> str:
    inside = name.removeprefix(f"{site.call.path}.")
    return inside if inside != name else ".".join(name.split(".")[-2:])
