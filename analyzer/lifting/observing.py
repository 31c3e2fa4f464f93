"""Traces a model again, this time noting which source made each call."""

import functools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from iron_analyze import store
from iron_analyze.checking import Analysis
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.lifting.functions import Function
from iron_analyze.registry import Operation
from iron_analyze.scan.cache_key import scan_key
from iron_analyze.scan.recognise.group import Group, is_inside, is_plain_copy
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.storage import wildcard
from iron_analyze.scan.trace.graph import Call, Node, Use
from iron_analyze.scan.trace.passes import Trace
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import TracedTensor
from iron_analyze.scan.trace.tracing import trace_model

#: Frames of these modules only pass a call on. The generated test skips the same ones.
PLUMBING = (
    "torch._",
    "torch.autograd",
    "torch.functional",
    "torch.nn.functional",
    "torch.nn.modules.module",
    "torch.overrides",
    "torch.utils",
    "kernels.",
    "transformers.integrations.accelerate",
    "transformers.integrations.hub_kernels",
    "transformers.modeling_layers",
    "transformers.utils",
)
_SKIPPED = (*PLUMBING, "iron_analyze.", "unittest.", "contextlib")


@dataclass(frozen=True, eq=False)
class Step:
    """One running function at one moment. In `names`, a `Use` stands for each tensor."""

    frame: FrameType
    instruction: int
    names: dict[str, Any]

    @property
    def code(self) -> CodeType:
        return self.frame.f_code

    @property
    def function(self) -> Function:
        return Function(self.code, self.frame.f_globals)

    @functools.cached_property
    def span(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The line and column at which the running expression starts, and ends."""
        first, last, left, right = list(self.code.co_positions())[self.instruction // 2]
        return (first or 0, left or 0), (last or 0, right or 0)


@dataclass(frozen=True)
class Invocation:
    """What one call of a module was given and gave back, with a `Use` for each tensor."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


@dataclass
class Observation:
    """A trace, with the source and the module call behind each of its nodes."""

    stacks: dict[Node, list[Step]] = field(default_factory=dict)
    invocations: dict[Call, Invocation] = field(default_factory=dict)
    trace: Trace = field(init=False)
    _groups: dict[int, list[Group]] = field(default_factory=dict)

    def site_of(self, operation: Operation) -> "Site":
        """Where in the model a reported operation takes place."""
        sought = (operation.kind, operation.layer, operation.path, json.dumps(operation.attributes))
        for index, done in enumerate(self.trace.passes):
            if done.phase != operation.phase:
                continue
            if index not in self._groups:
                self._groups[index] = group_calls(done.nodes)
            for group in self._groups[index]:
                if (call := group.call) is not None and sought == (
                    group.kind,
                    type(call.module).__name__,
                    wildcard(call.path),
                    json.dumps(group.attributes),
                ):
                    return Site(self, group, call, done.nodes, self._groups[index])
        raise IronAnalyzeError(
            f"the {operation.kind} of {operation.layer} is not in a fresh trace of the model",
            "scan again with --no-cache",
        )


@dataclass(frozen=True)
class Site:
    """One operation inside one call of a module."""

    observation: Observation
    group: Group
    call: Call
    #: Of the whole pass.
    nodes: list[Node]
    groups: list[Group]

    @property
    def module(self) -> nn.Module:
        return self.call.module

    @functools.cached_property
    def own(self) -> list[Node]:
        """The calls that compute the operation, in order."""
        computing = [node for node in self.group.nodes if not is_plain_copy(node)]
        return sorted(computing or self.group.nodes, key=lambda node: node.index)

    def stack(self, node: Node) -> list[Step]:
        """The functions that were running when `node` was recorded, outermost first."""
        return self.observation.stacks[node]

    def inside(self, call: Call) -> Iterator[Node]:
        return (node for node in self.nodes if is_inside(node, call))

    def shared_step(self) -> Step | None:
        """The innermost function that all of the operation's calls were made from."""
        levels = zip(*(self.stack(node) for node in self.own), strict=False)
        shared = [steps[0] for steps in levels if len({step.frame for step in steps}) == 1]
        return shared[-1] if shared else None


#: `scaffold --all` lifts many operations from one trace.
_latest: dict[str, Observation] = {}


def observe(analysis: Analysis) -> Observation:
    key = store.digest(json.dumps(scan_key(analysis.source, analysis.options), default=repr))
    if key not in _latest:
        _latest.clear()
        _latest[key] = _observe(analysis)
    return _latest[key]


def paths_of_class(analysis: Analysis, name: str) -> list[str]:
    modules = observe(analysis).trace.model.named_modules()
    return [wildcard(path) for path, module in modules if type(module).__name__ == name]


def _observe(analysis: Analysis) -> Observation:
    observation, record, top = Observation(), Recorder.record, sys._getframe()
    steps: dict[tuple[FrameType, int, Call], Step] = {}
    recorders: list[Recorder] = []

    def record_with_source(recorder: Recorder, *args: Any, **kwargs: Any) -> Node:
        node, stack, frame = record(recorder, *args, **kwargs), [], sys._getframe().f_back
        recorders[:] = [recorder]
        while frame is not None and frame is not top and recorder.call is not None:
            if not frame.f_globals.get("__name__", "").startswith(_SKIPPED):
                moment = (frame, frame.f_lasti, recorder.call)
                if moment not in steps:
                    names = {name: _frozen(item) for name, item in frame.f_locals.items()}
                    steps[moment] = Step(frame, frame.f_lasti, names)
                stack.append(steps[moment])
            frame = frame.f_back
        observation.stacks[node] = stack[::-1]
        return node

    def note_invocation(module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        # The module's own call has ended, so it is sought from the last node that it made.
        nodes = recorders[0].nodes if recorders else []
        calls = nodes[-1].call.lineage() if nodes and nodes[-1].call else ()
        if (call := next((c for c in calls if c.module is module), None)) is not None:
            observation.invocations.setdefault(call, Invocation(*_frozen((args, kwargs, result))))

    hook = register_module_forward_hook(note_invocation, with_kwargs=True)
    with hook, patch.object(Recorder, "record", record_with_source):
        observation.trace = trace_model(analysis.source, analysis.options)
    # The handle does not remove this, and torch takes a slower path while it is there.
    nn.modules.module._global_forward_hooks_with_kwargs.pop(hook.id, None)
    return observation


def _frozen(item: Any) -> Any:
    """A tensor's storage may be written later; its `Use` keeps what it holds now."""
    if isinstance(item, TracedTensor):
        return item.use
    if type(item) in (tuple, list):
        return type(item)(map(_frozen, item))
    return {key: _frozen(inner) for key, inner in item.items()} if type(item) is dict else item


def uses_in(item: Any) -> list[Use]:
    """The tensors of an argument or a result, in order."""
    if isinstance(item, Use):
        return [item]
    return [use for inner in item for use in uses_in(inner)] if type(item) in (tuple, list) else []
