"""Executes one recorded pass: on operators where there are any, and otherwise on the CPU."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.running.bindings import BINDINGS
from iron_analyze.running.catalogue import Catalogue
from iron_analyze.running.launcher import Launcher, UnboundError
from iron_analyze.scan.recognise.group import Group, is_plain_copy
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.storage import wildcard
from iron_analyze.scan.trace.boundaries import RECURRENCES
from iron_analyze.scan.trace.graph import Node, Origin, Use, Value, map_nested, whole

CHECK_INSTEAD = "`iron-analyze check` still reports on this model"
#: Moving data into place is the host's part of an operation.
_MOVES = frozenset({"cat", "constant_pad_nd", "repeat"})
_HUGE = 1e30
_STATE_FLAGS = ("return_last_state", "return_final_states", "output_final_state")


@dataclass(frozen=True)
class Place:
    """Where an operation ran: on `kernel`, or with none on the CPU, for `reason`."""

    kind: str
    path: str
    kernel: str | None
    reason: str = ""


@dataclass
class Tally:
    """What the passes so far have done. Host work, such as tables and masks, is left out."""

    calls: Counter[Place] = field(default_factory=Counter)
    flops: Counter[Place] = field(default_factory=Counter)
    #: If it is a list, each launch adds its relative L2 distance from the CPU's result.
    errors: list[tuple[Place, str, float]] | None = None
    on_progress: Callable[[int, int], None] | None = None

    @property
    def npu_flops_share(self) -> float:
        return sum(n for place, n in self.flops.items() if place.kernel) / (self.flops.total() or 1)


def recurrent_layer_error(path: str) -> IronAnalyzeError:
    return IronAnalyzeError(
        f"{path} is a recurrent layer, which `run` cannot execute",
        CHECK_INSTEAD,
    )


class OnCpu(Replay):
    """Can also compute the recurrences that a trace records as single calls."""

    def compute(self, node: Node) -> list[torch.Tensor]:
        if node.function is not None or node.name == "write":
            return super().compute(node)
        assert node.call is not None
        if node.name not in RECURRENCES:
            raise recurrent_layer_error(node.call.path)
        sources = (sys.modules[type(call.module).__module__] for call in node.call.lineage())
        marked = (item for source in sources for item in vars(source).values())
        function = next(f for f in marked if getattr(f, "kernel_layer_name", None) == node.name)
        given: dict[str, Any] = {
            name: name in _STATE_FLAGS or map_nested(lambda use: self.get(use).clone(), item, Use)
            for name, item in node.kwargs.items()
        }
        results = function(**given)
        return [results, given["state"]] if "state" in given else list(results)


class Execution(OnCpu):
    def __init__(self, nodes: list[Node], catalogue: Catalogue, tally: Tally) -> None:
        super().__init__()
        self._nodes, self._tally = nodes, tally
        self._groups = [group for group in group_calls(nodes) if group.placement != "host"]
        self._ways = [_way(group, catalogue) for group in self._groups]
        self._steps = {
            node: step
            for step, (group, way) in enumerate(zip(self._groups, self._ways, strict=True))
            for node in group.nodes
            if isinstance(way, Launcher) and not is_plain_copy(node)
        }
        self._delivered: list[Value] = []

    def run(self, results: Collection[Value]) -> None:
        """Launches every operator in order. What is left to the CPU is done when it is read."""
        expiring = self._expiring(results)
        for step, (group, way) in enumerate(zip(self._groups, self._ways, strict=True)):
            if isinstance(way, Launcher):
                self._launch(step, group, way)
            for value in expiring.get(step, ()):
                self.storages.pop(value, None)
            if self._tally.on_progress:
                self._tally.on_progress(step + 1, len(self._groups))
        for value in results:
            self.storage(value)
        for group, way in zip(self._groups, self._ways, strict=True):
            if group.kind not in ("identity", "embedding", "branch"):
                self._tally.calls[_place(group, way)] += 1
                self._tally.flops[_place(group, way)] += group.flops

    def put(self, value: Value, tensor: torch.Tensor) -> None:
        super().put(value, tensor)
        self._delivered.append(value)

    def compute(self, node: Node) -> list[torch.Tensor]:
        step = self._steps.get(node)
        is_work = node.origin == Origin.ACTIVATION and node.name not in _MOVES
        if step is not None and is_work and isinstance(self._ways[step], Launcher):
            self._ways[step] = "a value from inside it is used elsewhere"
        return super().compute(node)

    def _launch(self, step: int, group: Group, launcher: Launcher) -> None:
        self._delivered = []
        try:
            BINDINGS[group.kind](group, self, launcher)
        except UnboundError as error:
            self._ways[step] = str(error)
            # Its inputs are about to be freed.
            for node in group.nodes:
                for value in node.outputs:
                    self.storage(value)
        else:
            if self._tally.errors is not None and group.call is not None:
                place = _place(group, launcher)
                self._tally.errors.append((place, group.call.path, self._error(group)))

    def _error(self, group: Group) -> float:
        """How far the operator is from the CPU, given the same inputs."""
        is_recurrence = group.nodes[0].name in RECURRENCES
        results = group.nodes[0].outputs if is_recurrence else self._delivered[-1:]
        own = {value for node in group.nodes for value in node.outputs}.union(results)
        on_cpu = OnCpu({value: data for value, data in self.storages.items() if value not in own})
        if group.kind == "moe_router":
            return _distance(_gates(group, self), _gates(group, on_cpu))
        return max(_distance(self.get(use), on_cpu.get(use)) for use in map(whole, results))

    def _expiring(self, results: Collection[Value]) -> dict[float, list[Value]]:
        """By step, the values that nothing reads after it."""
        last: dict[Value, float] = dict.fromkeys(results, math.inf)
        for node in reversed(self._nodes):
            until: float | None = self._steps.get(node)
            if until is None or node.name in _MOVES:
                until = float(max([until or 0, *(last.get(value, 0) for value in node.outputs)]))
            for use in node.inputs:
                last[use.value] = max(last.get(use.value, 0), until)
        for step, group in enumerate(self._groups):
            # Where the model reads only a table of weights, the operator still takes the choices.
            if group.kind == "moe_experts" and (router := group.parts.get("router")):
                chosen = router.parts["indices"]
                last[chosen] = max(last.get(chosen, 0), step)
        expiring: dict[float, list[Value]] = {}
        for value, until in last.items():
            if value.origin == Origin.ACTIVATION:
                expiring.setdefault(until, []).append(value)
        return expiring


def _distance(found: torch.Tensor, wanted: torch.Tensor) -> float:
    """Relative L2. What both have masked counts for nothing, be it infinite or only huge."""
    found, wanted = (t if t.is_complex() else t.float() for t in (found, wanted))
    masked = (found.abs() > _HUGE) & (wanted.abs() > _HUGE) & (found.sgn() == wanted.sgn())
    difference = torch.where(masked, 0, found - wanted).norm()
    size = torch.where(masked, 0, wanted).norm().clamp(min=1e-30)
    return float((difference / size).nan_to_num(math.inf, math.inf))


def _gates(router: Group, values: Replay) -> torch.Tensor:
    """Each token's weight for every expert, which does not depend on the order of its choices."""
    tokens, experts = router.attributes["tokens"], router.attributes["experts"]
    weights, chosen = (
        values.get(whole(router.parts[name])).reshape(tokens, -1) for name in ("weights", "indices")
    )
    if weights.shape != chosen.shape:
        return weights
    return torch.zeros(tokens, experts).scatter(1, chosen.long(), weights)


def _way(group: Group, catalogue: Catalogue) -> Launcher | str:
    if group.placement != "npu" or group.kind not in BINDINGS:
        return group.remark or "no operator"
    return catalogue.find(group)


def _place(group: Group, way: Launcher | str) -> Place:
    path = wildcard(group.call.path) if group.call else ""
    if isinstance(way, str):
        return Place(group.kind, path, None, way)
    return Place(group.kind, path, way.kernel.id)
