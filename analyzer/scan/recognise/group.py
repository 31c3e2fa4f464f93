"""A set of calls that form one operation, and the questions that recognisers ask of calls."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from iron_analyze.registry import Tensor
from iron_analyze.registry.operation import Placement
from iron_analyze.scan.trace.graph import Call, Node, Origin, Use, Value, whole
from iron_analyze.scan.trace.values import as_array, evaluate

#: Calls that change only the type or the memory order. Scans treat them as free.
COPIES = frozenset({"clone", "_to_copy", "copy", "view_as_real", "view_as_complex", "view"})
MATMULS = frozenset({"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"})


class Matrix(NamedTuple):
    """A weight that a quantised checkpoint may store packed."""

    weight: Value
    role: str
    #: (outputs, inputs), or for a table (entries, width).
    shape: tuple[int, int]
    #: How many such matrices, or rows of the table, one call reads.
    read: int


@dataclass
class Group:
    kind: str
    nodes: list[Node]
    call: Call | None
    inputs: list[Use] = field(default_factory=list)
    outputs: list[Use] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    flops: int = 0
    #: Set where an operation does not move all of its inputs and outputs.
    bytes: int | None = None
    placement: Placement = "npu"
    remark: str = ""
    matrices: list[Matrix] = field(default_factory=list)
    #: Where in the trace a kernel's operands and results are, by names that the kind defines.
    parts: dict[str, Any] = field(default_factory=dict)


class Unclaimed:
    """The calls of one pass that belong to no operation yet, in the order they were made."""

    def __init__(self, nodes: list[Node]) -> None:
        # A skipped block is counted through the block that it repeats.
        self._nodes = dict.fromkeys(node for node in nodes if node.name != "repeat_block")
        self._in_pass = frozenset(nodes)
        self.groups: list[Group] = []
        self.owner: dict[Node, Group] = {}

    def __contains__(self, node: Node | None) -> bool:
        return node in self._nodes

    def named(self, *names: str) -> list[Node]:
        return [node for node in self._nodes if node.name in names]

    def all(self) -> list[Node]:
        return list(self._nodes)

    def from_earlier_pass(self, use: Use) -> bool:
        made_elsewhere = use.node is not None and use.node not in self._in_pass
        return made_elsewhere and use.origin == Origin.ACTIVATION

    def users(self, value: Value) -> set[Node]:
        return {node for node in value.users if node in self._in_pass}

    def claim(self, group: Group) -> None:
        self.groups.append(group)
        nodes, group.nodes = group.nodes, []
        for node in dict.fromkeys(nodes):
            self.attach(node, group)

    def attach(self, node: Node, group: Group) -> None:
        """Fails if the call is already taken, as each belongs to exactly one operation."""
        del self._nodes[node]
        group.nodes.append(node)
        self.owner[node] = group

    def sole_user(self, value: Value) -> Node | None:
        users = self.users(value)
        return next(iter(users)) if len(users) == 1 and users <= self._nodes.keys() else None


def is_plain_copy(node: Node | None) -> bool:
    if node is None or rounds_coarsely(node):
        return False
    return node.name in COPIES or (node.name == "cat" and len(pieces(node)) == 1)


def rounds_coarsely(node: Node) -> bool:
    """A change to an 8-bit float is arithmetic: it loses far more than bfloat16 does."""
    if node.name not in ("_to_copy", "copy") or node.output.dtype == node.inputs[-1].value.dtype:
        return False
    return node.output.dtype.is_floating_point and node.output.dtype.itemsize == 1


def pieces(node: Node) -> list[Use]:
    return [use for use in node.inputs if use.layout.size]


def copied(node: Node) -> Use:
    """What a plain copy reads."""
    return pieces(node)[-1] if pieces(node) else node.inputs[-1]


def source(use: Use) -> Use:
    """What `use` is a copy of, or `use` itself."""
    while use.node is not None and is_plain_copy(use.node):
        use = copied(use.node)
    return use


def distinct(use: Use) -> int:
    """The elements of `use` that are not repeats, seen through copies that spell repeats out."""
    count, node = use.layout.distinct, use.node
    if node is None or not is_plain_copy(node) or not count:
        return count
    original = copied(node)
    spelt_out = original.layout.size if node.name.startswith("view") else use.value.layout.size
    return count * distinct(original) // spelt_out


def is_stored(use: Use) -> bool:
    """Whether `use` is fixed at load, or is picked by index from something that is."""
    node = source(use).node
    picked = node is not None and node.name in ("index", "index_select")
    return (node.inputs[0] if node and picked else use).origin != Origin.ACTIVATION


def stored_weight(use: Use) -> Value | None:
    """The parameter that `use` is made from by the host, the largest if there are several."""
    if use.origin != Origin.WEIGHT:
        return None
    found, pending = {}, [use.value]
    while pending:
        value = pending.pop()
        if value.name:
            found[value.layout.size] = value
        elif value.node is not None:
            pending += [inner.value for inner in value.node.inputs if inner.origin == Origin.WEIGHT]
    return found[max(found)] if found else None


def known_number(item: Any) -> float | None:
    """The value of a Python number or of a known tensor of one element."""
    if isinstance(item, Use):
        if item.origin != Origin.KNOWN or item.layout.distinct != 1 or item.value.dtype.is_complex:
            return None
        single = Use(item.value, item.layout._replace(shape=(), strides=()))
        return float(as_array(evaluate(single)))
    return float(item) if isinstance(item, int | float) else None


def describe(use: Use) -> Tensor:
    """An operand as reports show it: in the type it has before any upcast."""
    return Tensor(use.shape, str(narrowest_type(use)).removeprefix("torch."))


def narrowest_type(use: Use) -> torch.dtype:
    types = [use.value.dtype, source(use).value.dtype]
    users = use.value.users
    if users and all(user.name == "_to_copy" for user in users):
        types.append(users[0].output.dtype)
    same_family = [t for t in types if t.is_floating_point == types[0].is_floating_point]
    return min(same_family, key=lambda dtype: dtype.itemsize)


def size_in_bytes(use: Use) -> int:
    return distinct(use) * narrowest_type(use).itemsize


def result_of(node: Node) -> list[Use]:
    return [whole(node.output)]


def common_call(first: Call | None, second: Call | None) -> Call | None:
    """The innermost call that encloses both."""
    outer = set(second.lineage()) if second else set()
    return next((call for call in (first.lineage() if first else ()) if call in outer), None)


def is_inside(node: Node, call: Call | None) -> bool:
    outer = node.call
    while outer is not None and outer is not call:
        outer = outer.parent
    return outer is not None
