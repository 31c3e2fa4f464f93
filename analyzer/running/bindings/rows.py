"""Formulas over rows, and reductions."""

from collections.abc import Collection

import torch

from iron_analyze.registry.formula import Formula
from iron_analyze.running.bindings.windows import batch_norm_affine
from iron_analyze.running.launcher import Float32, Launcher
from iron_analyze.scan.recognise.arithmetic import REDUCTIONS, reduced_axes
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.recognise.lowering import Operand
from iron_analyze.scan.replay import Replay

_LARGEST = torch.finfo(torch.bfloat16).max


def formula(group: Group, values: Replay, launch: Launcher) -> None:
    result = group.outputs[0]
    rows, width = group.attributes["rows"], group.attributes["width"]
    if lowered := group.parts.get("lowered"):
        axis = lowered.axis
        whole = {name: _spread(each, axis, values) for name, each in lowered.operands.items()}
        for name in _masked_tables(lowered.formula, group.attributes["prepared"]):
            whole[name] = whole[name].clamp(-_LARGEST, _LARGEST)
    else:
        axis, x = 1, values.get(group.inputs[0]).movedim(1, -1)
        scale, shift = batch_norm_affine(group.nodes[0], values)
        whole = {"x": x, "w": scale.expand_as(x), "w2": shift.expand_as(x)}
    assert launch.binding is not None
    roles = [launch.kernel.operands.get(name, "full") for name in launch.kernel.pattern.operands]
    operands = [
        torch.full((1, 1), part.number).expand(rows, width)
        if part.is_number
        else whole[part.name].reshape(rows, width)
        for part in map(launch.binding.operands.__getitem__, launch.kernel.pattern.operands)
    ]
    # An activation that is one row for each sample takes a launch for each.
    varies = any(r == "row" and (t != t[0]).any() for r, t in zip(roles, operands, strict=True))
    samples = zip(*(t.chunk(result.shape[0] if varies else 1) for t in operands), strict=True)
    found = torch.cat([_launch_rows(sample, roles, launch) for sample in samples])
    if axis is not None and result.shape:
        others = (*result.shape[:axis], *result.shape[axis + 1 :])
        found = found.reshape(*others, width).movedim(-1, axis)
    values.put(result.value, found)


def reduce(group: Group, values: Replay, launch: Launcher) -> None:
    node, sizes = group.nodes[0], group.attributes
    axes = reduced_axes(node)
    together = list(range(axes[-1] + 1 - len(axes), axes[-1] + 1)) if axes else []
    x = values.get(node.inputs[0]).movedim(axes, together)
    values.put(node.output, launch(x.reshape(-1, sizes["width"], sizes["inner"])))


def repeating_rows(*tables: torch.Tensor) -> int:
    """The fewest rows after which all of `tables` repeat."""
    rows = len(tables[0])
    for period in range(1, rows):
        if rows % period == 0 and all(torch.equal(t[period:], t[:-period]) for t in tables):
            return period
    return rows


def _masked_tables(formula: Formula, prepared: Collection[str]) -> set[str]:
    """A mask is applied by multiplying, which would turn an infinity into NaN."""
    products = ({side.name for side in p.arguments} for p in formula.parts() if p.function == "*")
    return {name for names in products if names.issubset(prepared) for name in names}


def _launch_rows(
    operands: tuple[torch.Tensor, ...], roles: list[str], launch: Launcher
) -> torch.Tensor:
    rows, width = operands[0].shape
    tiled = [tensor for tensor, role in zip(operands, roles, strict=True) if role == "tiled"]
    period = repeating_rows(*tiled) if tiled else rows
    every, first = slice(None), slice(1)
    kept = {
        "full": (),
        "tiled": (0,),
        "row": (0, 0),
        "column": (every, every, first),
        "scalar": (0, 0, 0),
    }
    given = (t.reshape(-1, period, width)[kept[r]] for t, r in zip(operands, roles, strict=True))
    # Rounding a residual stream at every layer would cost more than all other rounding together.
    wide = "float32" in launch.kernel.dtypes
    result: torch.Tensor = launch(*(map(Float32, given) if wide else given))
    return result.expand(rows // period, period, width).reshape(rows, width)


def _spread(operand: Operand, axis: int | None, values: Replay) -> torch.Tensor:
    """The operand's value at each element of the result, with rows along the last axis."""
    tensor = values.get(operand.use).float()
    for preparation in operand.preparations:
        tensor = _prepared(tensor, preparation)
    for use in reversed(operand.trail[:-1]):
        assert use.node is not None
        if use.node.name in REDUCTIONS:
            axes = reduced_axes(use.node)
            return tensor.movedim(axes, list(range(-len(axes), 0)))
        made = use.value.layout
        tensor = tensor.expand(made.shape)
        if use.layout != made:
            tensor = torch.empty_strided(*made[:2]).copy_(tensor).as_strided(*use.layout)
    return tensor if axis is None or not tensor.dim() else tensor.movedim(axis, -1)


def _prepared(tensor: torch.Tensor, preparation: Formula) -> torch.Tensor:
    if preparation.function == "/":
        return 1 / tensor
    _, chosen, other = preparation.arguments
    return torch.where(tensor != 0, chosen.number, other.number)
