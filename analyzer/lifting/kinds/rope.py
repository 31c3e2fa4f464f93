"""Rotary position embedding, with one angle for each pair of a row."""

import ast
import contextlib

from iron_analyze.lifting.draft import Draft, from_template, samples
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.lifter import Lifter
from iron_analyze.lifting.observing import Site
from iron_analyze.lifting.probe import Probe
from iron_analyze.lifting.slicing import slice_operation
from iron_analyze.scan.recognise.group import source
from iron_analyze.scan.trace.graph import Origin, Use

_OPERANDS = ("x", "cos", "sin")
#: By layout: the two members of every pair, and a table with each angle given to both.
_MEMBERS = {
    "halves": ("x[..., : x.shape[-1] // 2]", "x[..., x.shape[-1] // 2 :]"),
    "pairs": ("x[..., 0::2]", "x[..., 1::2]"),
}
_WIDENED = {"halves": "torch.cat(({0}, {0}), dim=-1)", "pairs": "{0}.repeat_interleave(2, dim=-1)"}


def reference(site: Site) -> Draft:
    layout, width = site.group.attributes["layout"], site.group.attributes["width"]
    traced = from_template("rope", _OPERANDS, layout=layout, body=None)
    parts = _rotated_parts(site)
    with contextlib.suppress(UnliftableError):

        def spell(use: Use) -> str | None:
            if use.origin == Origin.KNOWN:
                return _table_name(use)
            is_second = source(use).layout.offset > source(parts[0]).layout.offset
            return "x" if use.shape[-1] == width else _MEMBERS[layout][is_second]

        lifter = Lifter()
        body = slice_operation(site, lifter, spell, set(_OPERANDS))
        lines = [ast.unparse(ast.fix_missing_locations(statement)) for statement in body]
        if any(table.shape[-1] == width for table in _tables(site)):
            lines[:0] = [f"{name} = {_WIDENED[layout].format(name)}" for name in ("cos", "sin")]
        lifted = from_template("rope", _OPERANDS, lifter, layout=layout, body="\n".join(lines))
        if lifted.agrees_with(traced, samples((2, 5, 12), (5, 6), (5, 6))):
            return lifted
    return traced


def comparison(site: Site, draft: Draft, probe: Probe) -> str:
    layout, width = site.group.attributes["layout"], site.group.attributes["width"]
    root, parts, tables = site.own[-1], _rotated_parts(site), _tables(site)
    x, expected = probe.operand(parts[0]), probe.result(root)
    if root.output.dtype.is_complex:
        x, expected = (f"torch.view_as_real({text}).flatten(-2)" for text in (x, expected))
        lines = [f"angles = {probe.operand(tables[0])}", "cos, sin = angles.real, angles.imag"]
        return "\n".join(
            [f"x = {x}", *lines, "actual = reference(x, cos, sin)", f"expected = {expected}"]
        )
    lines = [f"x = {x}"]
    if parts[0].shape[-1] != width:
        lines += [f"second = {probe.operand(parts[-1])}"]
        joined = (
            "torch.cat((x, second), -1)"
            if layout == "halves"
            else "torch.stack((x, second), -1).flatten(-2)"
        )
        lines += [f"x = {joined}"]
    half = f"[..., :{width // 2}]" if layout == "halves" else "[..., ::2]"
    for name in ("cos", "sin"):
        table = next((use for use in tables if _table_name(use) == name), None)
        if table is None:
            raise UnliftableError(f"its table of {name} values cannot be told from the other")
        lines.append(f"{name} = {probe.operand(table)}{half * (table.shape[-1] == width)}")
    if root.output.layout.shape[-1] != width:
        expected += ".flatten(-2)"
    elif root.name == "cat" and layout == "pairs":
        lines.append(
            "# The layer puts the first of every pair in front, for queries and keys alike."
        )
        expected += ".unflatten(-1, (2, -1)).mT.flatten(-2)"
    return "\n".join([*lines, "actual = reference(x, cos, sin)", f"expected = {expected}"])


def _tables(site: Site) -> list[Use]:
    return [use for node in site.own for use in node.inputs if use.origin == Origin.KNOWN]


def _rotated_parts(site: Site) -> list[Use]:
    """The row that is multiplied by the tables, or its two halves in order."""
    factors = [use for node in site.own if node.name == "mul" for use in node.inputs]
    outside = [u for u in factors if u.origin != Origin.KNOWN and source(u).node not in site.own]
    return sorted(outside, key=lambda use: source(use).layout.offset)


def _table_name(use: Use) -> str | None:
    pending = [use]
    while pending and (node := pending.pop(0).node) is not None:
        if node.name in ("cos", "sin"):
            return node.name
        pending += node.inputs[:1]
    return None
