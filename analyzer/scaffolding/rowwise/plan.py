"""Chooses how an operator's operands are cut into tiles."""

import functools
from dataclasses import dataclass
from typing import Any

from iron_analyze.operators.common import layout
from iron_analyze.scaffolding.rowwise.description import LONGEST_ROW, Description
from iron_analyze.scaffolding.rowwise.passes import Pass, Program, schedule

_STYLES: dict[type[layout.Layout], str] = {
    layout.Elements: "elements",
    layout.Rows: "rows",
    layout.LongRows: "long_rows",
}


@dataclass(frozen=True)
class Plan:
    description: Description
    #: The class of operators/common/layout.py that it uses.
    layout: type[layout.Layout]
    #: Each operand's role as that layout treats it, in the order of the tile and the shared input.
    roles: dict[str, str]

    @property
    def style(self) -> str:
        """Names the templates of the kernel."""
        if self.description.formula is None:
            return "rope"
        return _STYLES[self.layout]

    @property
    def shares(self) -> bool:
        return bool({"row", "scalar"} & set(self.roles.values()))

    @functools.cached_property
    def program(self) -> Program:
        assert self.description.formula is not None
        return schedule(self.description.formula, self.roles, self.style)

    def reads_shared(self, one: Pass) -> bool:
        return any(self.roles[name] in ("row", "scalar") for name in one.operands)

    @property
    def shared_passes(self) -> list[bool]:
        return [self.reads_shared(each) for each in (*self.program.statistics, self.program.result)]

    @property
    def limits(self) -> dict[str, dict[str, Any]]:
        description = self.description
        if description.formula is None:
            layouts = {each.attributes["layout"] for each in description.operations}
            return {"layout": {"one_of": sorted(layouts)}, "width": {"multiple_of": 2}}
        if description.has_fixed_width:
            return {"width": {"one_of": sorted(description.widths)}}
        if self.layout is layout.Rows:
            return {"width": {"max": layout.widest_row(list(self.roles.values()))}}
        return {"width": {"max": LONGEST_ROW}} if self.layout is layout.LongRows else {}


def plan(description: Description) -> Plan:
    roles, widest = list(description.roles.values()), max(description.widths)
    # Rows shorter than a vector waste more in padding than a column costs when spread out.
    keeps_rows = description.reads_rows or ("column" in roles and widest >= layout.LANES)
    chosen: type[layout.Layout] = layout.Elements
    if keeps_rows:
        chosen = layout.Rows if widest <= layout.widest_row(roles) else layout.LongRows
    treated = {name: chosen.TREATS.get(role, role) for name, role in description.roles.items()}
    ordered = sorted(treated.items(), key=lambda item: layout.ROLES.index(item[1]))
    return Plan(description, chosen, dict(ordered))
