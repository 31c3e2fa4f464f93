"""Pointwise and row-wise operations, which the scan describes by a formula."""

import ast
import contextlib
import math
from collections.abc import Collection

import torch

from iron_analyze.lifting.draft import Draft, from_template, samples
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site
from iron_analyze.lifting.probe import Probe
from iron_analyze.lifting.slicing import slice_operation
from iron_analyze.registry.formula import parse, reads_whole_rows
from iron_analyze.scaffolding.rendering import python_literal
from iron_analyze.scaffolding.rowwise.torch_source import torch_statements
from iron_analyze.scan.recognise import arithmetic
from iron_analyze.scan.recognise.group import distinct, known_number, source
from iron_analyze.scan.recognise.windows import BATCH_NORMS
from iron_analyze.scan.trace.graph import Node, Origin, Use

_SAMPLE_SHAPES = {
    "full": (2, 5, 12),
    "tiled": (5, 12),
    "row": (12,),
    "column": (2, 5, 1),
    "scalar": (),
}


def reference(site: Site, tiled: Collection[str] = ()) -> Draft:
    """The `tiled` operands are blocks of rows that repeat down the others."""
    attributes = site.group.attributes
    roles = attributes["operands"]
    like = next((name for name, role in roles.items() if role == "full"), next(iter(roles)))
    names = ", ".join(roles)
    lines = [f"{names} = torch.broadcast_tensors({names})"] * (len(roles) > 1)
    lines += torch_statements(parse(attributes["formula"]), list(roles))
    context = {"a": attributes, "tiled": tiled, "like": like}
    traced = from_template("rows", list(roles), body="\n".join(lines), **context)
    with contextlib.suppress(UnliftableError):
        lifter = Lifter({(site.module, "normalized_shape"): "row_shape"})
        body = slice_operation(site, lifter, lambda use: _name(site, use), set(roles))
        if "row_shape" in ast.dump(ast.Module(body, [])):
            body[:0] = ast.parse(f"row_shape = {like}.shape[-1:]").body
        text = ast.unparse(ast.fix_missing_locations(ast.Module(body, [])))
        lifted = from_template("rows", list(roles), lifter, body=text, **context)
        if lifted.agrees_with(traced, samples(*(_SAMPLE_SHAPES[role] for role in roles.values()))):
            return lifted
    return traced


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    roles, root = site.group.attributes["operands"], site.own[-1]
    operands = dict(zip(roles, site.group.inputs, strict=True))
    arrange = _Arrangement(site, operands)
    texts = {name: _operand(site, index, probe) for index, name in enumerate(operands)}
    result, shape = probe.result(root), site.group.outputs[0].shape
    if arrange.needed and arrange.axis == -1 and shape[-1:] == (arrange.width,):
        columns = {name: use for name, use in operands.items() if roles[name] == "column"}
        _expand_columns(texts, columns, result, shape)
    lines = [f"{n} = {arrange.text(texts[n], roles[n], use)}" for n, use in operands.items()]
    for node in site.own:
        probe.round_constants(node)
    if root.name in BATCH_NORMS:
        mean, variance = (probe.operand(use) for use in root.inputs[3:5])
        lines += [f"w = w / ({variance} + {root.argument('eps')}).sqrt()", f"w2 = w2 - {mean} * w"]
    expected = arrange.text(result, "full", site.group.outputs[0])
    lines += [f"actual = reference({', '.join(roles)})", f"expected = {expected}"]
    if root.output.dtype == torch.bool:
        lines.append("actual, expected = actual.float(), expected.float()")
    if any(node.name in ("where", "masked_fill") for node in site.own):
        lines += [
            "# A mask's lowest number depends on the precision, and would swamp the tolerance.",
            "actual, expected = (t.masked_fill(t < -1e38, -1) for t in (actual, expected))",
        ]
    return "\n".join(lines)


def _expand_columns(
    texts: dict[str, str], columns: dict[str, Use], result: str, shape: tuple[int, ...]
) -> None:
    """A value for each row may be repeated, as one for each head is over the tokens."""
    rows = {f"{result}[..., :1]": (*shape[:-1], 1), f"{result}[..., 0]": shape[:-1]}
    for name, use in columns.items():
        like = next((text for text, sizes in rows.items() if _spreads(use.shape, sizes)), None)
        if like and use.layout.size < math.prod(shape[:-1]):
            texts[name] += f".expand_as({like})"


def _name(site: Site, use: Use) -> str | None:
    """The operand that `use` is a view or a copy of. Halves of one tensor differ by offset."""
    sought = source(use)
    operands = zip(site.group.attributes["operands"], site.group.inputs, strict=True)
    alike = [(name, source(other)) for name, other in operands]
    alike = [(name, other) for name, other in alike if other.value is sought.value]
    alike.sort(key=lambda pair: abs(pair[1].layout.offset - sought.layout.offset))
    return alike[0][0] if alike else None


def _operand(site: Site, index: int, probe: Probe) -> str:
    """The operand as the formula means it."""
    use = site.group.inputs[index]
    if use.value.dtype == torch.bool:
        probe.pass_masks()
    if use.origin == Origin.ACTIVATION:
        return probe.operand(use) + ".float()" * (not use.value.dtype.is_floating_point)
    for node in site.own:
        if node.name in ("where", "masked_fill") and node.args[node.name != "where"] == use:
            return _mask_factor(node, probe.operand(use), site.group.inputs[:index].count(use))
    divides = any(node.name == "div" and node.args[1] == use for node in site.own)
    return f"{probe.operand(use)}{'.reciprocal()' * divides}"


def _mask_factor(node: Node, mask: str, turn: int) -> str:
    """The host makes a factor, or an offset, of each side of a selection that is not 0."""
    branches = node.args[1:3] if node.name == "where" else (node.args[2], node.args[0])
    numbers = zip((mask, f"~{mask}"), map(known_number, branches), strict=True)
    side, number = [(side, number) for side, number in numbers if number != 0][turn]
    return f"torch.where({side}, {python_literal(1.0 if number is None else number)}, 0.0)"


def _turns(site: Site, use: Use) -> list[list[int]]:
    """The permutations of axes on the way from an operand to the result."""
    turns, nodes = [], site.group.nodes
    node = next((node for node in nodes if use in node.inputs), site.own[-1])
    while node is not site.own[-1] and (users := [n for n in node.output.users if n in nodes]):
        made = list(zip(*node.output.layout[:2], strict=True))
        read = next(read for read in users[0].inputs if read.value is node.output)
        seen = list(zip(*read.layout[:2], strict=True))
        if made != seen and sorted(made) == sorted(seen) and len(set(made)) == len(made):
            turns.append([made.index(axis) for axis in seen])
        node = users[0]
    return turns


class _Arrangement:
    """Brings the layer's tensors into shapes that broadcast, with rows along the last axis."""

    def __init__(self, site: Site, operands: dict[str, Use]) -> None:
        attributes, shape = site.group.attributes, site.group.outputs[0].shape
        self.width, self.axis = attributes["width"], _row_axis(site)
        has_rows = reads_whole_rows(parse(attributes["formula"]))
        along_last = not has_rows or (self.axis == -1 and shape[-1:] == (self.width,))
        self.turns = {use: _turns(site, use) for use in operands.values()}
        self.needed = not along_last or any(self.turns.values())
        self.needed |= not all(_spreads(use.shape, shape) for use in operands.values())
        tiled = [use for name, use in operands.items() if attributes["operands"][name] == "tiled"]
        self.groups = f"{distinct(tiled[0]) // self.width}, " if tiled else ""

    def text(self, tensor: str, role: str, use: Use) -> str:
        if role == "scalar":
            return tensor + ".reshape(())" * (len(use.shape) > 1 and use.layout.size == 1)
        if not self.needed:
            return tensor
        for turn in self.turns.get(use, ()):
            tensor += f".permute({turn})" * (len(turn) == len(use.shape))
        if self.axis != -1 and len(use.shape) >= -self.axis:
            tensor += f".movedim({self.axis}, -1)"
        groups = "" if role == "row" else self.groups
        return f"{tensor}.reshape(-1, {groups}{1 if role == 'column' else self.width})"


def _row_axis(site: Site) -> int:
    """Counted from the end."""
    for node in site.own:
        rank = len(node.inputs[0].shape) if node.inputs else 0
        if node.name in BATCH_NORMS:
            return 1 - rank
        if node.name in arithmetic.REDUCTIONS or node.name in arithmetic.ROWWISE:
            last = max(arithmetic.reduced_axes(node), default=rank - 1)
            return last - rank if math.prod(node.inputs[0].shape[last + 1 :]) > 1 else -1
    return -1


def _spreads(shape: tuple[int, ...], over: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], over[::-1], strict=False)
    return len(shape) <= len(over) and all(size in (1, other) for size, other in pairs)
