"""Applies the recognisers in order, until every call of a pass belongs to one operation."""

from iron_analyze.scan.recognise.attention import find_attention
from iron_analyze.scan.recognise.experts import find_experts
from iron_analyze.scan.recognise.group import Group, Unclaimed
from iron_analyze.scan.recognise.host import find_fixed_work, find_index_work
from iron_analyze.scan.recognise.products import find_products
from iron_analyze.scan.recognise.recurrences import find_recurrences
from iron_analyze.scan.recognise.regions import find_regions
from iron_analyze.scan.recognise.rope import find_rope
from iron_analyze.scan.recognise.singles import find_singles
from iron_analyze.scan.recognise.windows import find_convolutions, find_pools
from iron_analyze.scan.trace.graph import Node

#: Larger patterns come before the calls that they are made of.
_RECOGNISERS = (
    find_fixed_work,
    find_recurrences,
    find_attention,
    find_rope,
    find_experts,
    find_index_work,
    find_products,
    find_convolutions,
    find_pools,
    find_regions,
    find_singles,
)


def group_calls(nodes: list[Node]) -> list[Group]:
    """The operations of one pass, in the order in which they finish."""
    calls = Unclaimed(nodes)
    for recogniser in _RECOGNISERS:
        recogniser(calls)
    _absorb_copies(calls)
    return sorted(calls.groups, key=lambda group: max(node.index for node in group.nodes))


def _absorb_copies(calls: Unclaimed) -> None:
    """A change of type or memory order is done by the operation that reads or writes the data."""
    for node in reversed(calls.all()):
        users = sorted(calls.users(node.output), key=lambda user: user.index)
        if owners := [calls.owner[user] for user in users if user in calls.owner]:
            calls.attach(node, owners[0])
    for node in calls.all():
        if owners := [calls.owner[use.node] for use in node.inputs if use.node in calls.owner]:
            calls.attach(node, owners[-1])
        else:
            calls.claim(Group("identity", [node], node.call))
