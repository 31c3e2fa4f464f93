"""The dispatch mode that turns each ATen call into a node of the graph."""

import itertools
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from iron_analyze.scan.trace import shapes
from iron_analyze.scan.trace.branches import model_frame, passing_outcome, place_of
from iron_analyze.scan.trace.graph import (
    Call,
    Layout,
    Mark,
    Node,
    Origin,
    Use,
    Value,
    map_nested,
    whole,
)
from iron_analyze.scan.trace.rewrites import REWRITES
from iron_analyze.scan.trace.shapes import Spec
from iron_analyze.scan.trace.tensor import Storage, TracedTensor
from iron_analyze.scan.trace.values import evaluate

#: Per pass. Only a Python loop over tens of thousands of positions gets near it.
MAX_CALLS = 200_000

_MARKS = {
    "arange": Mark.POSITIONS,
    "linspace": Mark.POSITIONS,
    **dict.fromkeys(["cos", "sin", "polar"], Mark.ANGLES),
}
#: Calls that take only the shape or type of their first tensor.
_IGNORE_FIRST = frozenset({"copy", "fill", "zero", "normal", "uniform"})
_TRUTH_TESTS = ("_local_scalar_dense", "is_nonzero")
_indices = itertools.count()


class TooManyCallsError(Exception):
    """The pass makes more calls than a scan will record."""


class _Traits(NamedTuple):
    name: str
    is_view: bool
    in_place: bool
    random: bool
    may_need_values: bool
    reshapes_in_place: bool


class Recorder(TorchDispatchMode):
    """Records calls in `nodes`, each under the module call in `call`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[Node] = []
        self.call: Call | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch wraps every call to hide it from a compiler that never runs here.
        return False

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        traits = _traits(function)
        if traits.name == "lift_fresh":
            return constant(args[0])
        if rewrite := REWRITES.get(function):
            with self:
                rewritten = rewrite(*args, **(kwargs or {}))
            if rewritten is not None:
                return rewritten
        uses = map_nested(_use, args, torch.Tensor)
        named = {key: map_nested(_use, item, torch.Tensor) for key, item in (kwargs or {}).items()}
        if traits.may_need_values and shapes.needs_values(function, uses, named):
            return self._compute(function, traits, uses, named)
        if traits.name in ("eq", "ne") and _looks_for_blank_input(uses):
            fill = traits.name == "ne"
            return self.__torch_dispatch__(
                torch.ops.aten.full.default, types, (uses[0].shape, fill), {"dtype": torch.bool}
            )
        result = shapes.infer(function, uses, named)
        if traits.reshapes_in_place:
            return _reshape_in_place(args[0], result.layout)
        if traits.is_view and (type(result) is not Spec or result.dtype == uses[0].value.dtype):
            storage = args[0].traced_storage if type(args[0]) is TracedTensor else None
            storage = storage or Storage(uses[0].value)
            return map_nested(lambda spec: TracedTensor.view_of(storage, spec.layout), result, Spec)
        node = self.record(traits.name, function, uses, named)
        if traits.in_place:
            self._write(node, args[0], traits)
            return args[0]
        return map_nested(lambda spec: self._result(node, spec, traits), result, Spec)

    def record(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Node:
        if len(self.nodes) >= MAX_CALLS:
            raise TooManyCallsError(
                f"one pass makes over {MAX_CALLS:,} calls; a shorter --seq-len may avoid that"
            )
        inputs: list[Use] = []
        map_nested(inputs.append, (args, tuple(kwargs.values())), Use)
        node = Node(name, function, args, kwargs, inputs, self.call, next(_indices))
        for use in read_inputs(node):
            use.value.users.append(node)
        self.nodes.append(node)
        return node

    def output(self, node: Node, shape: tuple[int, ...], dtype: torch.dtype) -> TracedTensor:
        """A new activation that `node` produces."""
        value = Value(contiguous(shape), dtype, Origin.ACTIVATION, node)
        node.outputs.append(value)
        return TracedTensor.holding(value)

    def read(self, use: Use) -> torch.Tensor:
        """The value of `use`, for Python code to act on. A made-up value is put on record."""
        if use.origin != Origin.KNOWN and use.layout.size:
            self.record("branch", None, (use,), {"where": place_of(model_frame())})
        return evaluate(use)

    def _result(self, node: Node, spec: Spec, traits: _Traits) -> TracedTensor:
        layout = spec.layout
        if traits.is_view:
            # A view as another type has other strides, so it is recorded as a copy.
            layout = contiguous(layout.shape)
        return TracedTensor.holding(_derive(node, layout, spec.dtype, traits.random))

    def _write(self, node: Node, target: torch.Tensor, traits: _Traits) -> None:
        """Gives the target's storage a new value: the result, or the old value patched with it."""
        before, layout = node.args[0]
        if layout.size == layout.distinct == before.layout.size:
            after = _derive(node, layout, before.dtype, traits.random)
        else:
            part = _derive(node, contiguous(layout.shape), before.dtype, traits.random)
            write = self.record("write", None, (whole(before), whole(part)), {"target": layout})
            after = _derive(write, before.layout, before.dtype, random=False)
        if isinstance(target, TracedTensor):
            after.name = before.name
            target.traced_storage.value = after

    def _compute(
        self, function: Any, traits: _Traits, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Really makes a call whose result cannot be told from shapes alone."""
        made_by = args[0].node if traits.name == "_local_scalar_dense" else None
        if made_by is not None and made_by.name == "_is_all_true":
            return True  # an assertion
        if traits.name in _TRUTH_TESTS and _decides_only_a_check(args):
            return passing_outcome(model_frame())
        selects = traits.name in ("index", "masked_select")
        first = evaluate(args[0]) if selects else map_nested(self.read, args[0], Use)
        result = function(first, *map_nested(self.read, args[1:], Use), **kwargs)
        if not isinstance(result, torch.Tensor | tuple):
            return result
        node = self.record(traits.name, function, args, kwargs)

        def traced(real: torch.Tensor) -> TracedTensor:
            value = _derive(node, contiguous(tuple(real.shape)), real.dtype, random=False)
            return TracedTensor.holding(value)

        return map_nested(traced, result, torch.Tensor)


def read_inputs(node: Node) -> list[Use]:
    """The inputs whose elements `node` reads, as opposed to their shape."""
    shape_only = node.name in _IGNORE_FIRST or node.name.endswith("_like") or "new_" in node.name
    return node.inputs[shape_only:]


def contiguous(shape: tuple[int, ...]) -> Layout:
    strides = itertools.accumulate((max(n, 1) for n in shape[:0:-1]), int.__mul__, initial=1)
    return Layout(shape, tuple(strides)[::-1] if shape else ())


def constant(tensor: torch.Tensor, marks: Mark = Mark.NONE) -> TracedTensor:
    """A known value with the elements of a real tensor."""
    if isinstance(tensor, TracedTensor):
        return tensor
    with torch._C._DisableTorchDispatch():
        data = tensor.detach().contiguous().flatten()
    layout = contiguous(tuple(tensor.shape))
    return TracedTensor.holding(Value(layout, tensor.dtype, Origin.KNOWN, marks=marks, data=data))


def activation(shape: tuple[int, ...], dtype: torch.dtype) -> TracedTensor:
    """An input of the model whose elements are not known."""
    return TracedTensor.holding(Value(contiguous(shape), dtype, Origin.ACTIVATION))


def _decides_only_a_check(args: tuple[Any, ...]) -> bool:
    """A check that fails ends the run, so every run that has a result takes the same path."""
    is_unknown_truth = args[0].origin != Origin.KNOWN and args[0].value.dtype == torch.bool
    return is_unknown_truth and passing_outcome(model_frame()) is not None


def _looks_for_blank_input(args: tuple[Any, ...]) -> bool:
    """Images that pad a batch are found by being all zero, which a made-up input is not."""
    use = args[0]
    if isinstance(args[1], Use) or args[1] != 0 or use.origin != Origin.ACTIVATION:
        return False
    while use.node is not None and use.node.name in ("_to_copy", "clone"):
        use = use.node.inputs[0]
    return use.node is None


def _use(tensor: torch.Tensor) -> Use:
    if type(tensor) is TracedTensor:
        return Use(tensor.traced_storage.value, tensor.traced_layout)
    return constant(tensor).use


def _derive(node: Node, layout: Layout, dtype: torch.dtype, random: bool) -> Value:
    origin, marks = Origin.KNOWN, _MARKS.get(node.name, Mark.NONE)
    for use in read_inputs(node):
        if use.value.origin > origin:
            origin = use.value.origin
        if use.value.marks:
            marks |= use.value.marks
    if marks and dtype == torch.bool:
        marks = Mark.NONE
    if random or (origin == Origin.WEIGHT and marks & Mark.TOKENS):
        origin = Origin.ACTIVATION
    value = Value(layout, dtype, origin, node, Mark.NONE if origin else marks)
    node.outputs.append(value)
    return value


def _reshape_in_place(tensor: TracedTensor, layout: Layout) -> TracedTensor:
    with torch._C._DisableTorchDispatch():
        tensor.as_strided_(*layout)
    tensor.traced_layout = layout
    return tensor


@cache
def _traits(function: Any) -> _Traits:
    name = function.overloadpacket.__name__
    first = function._schema.arguments[0] if function._schema.arguments else None
    in_place = bool(first and first.alias_info and first.alias_info.is_write)
    if in_place:
        name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    return _Traits(
        name=name,
        is_view=function.is_view or name in ("_unsafe_view", "unsafe_split", "unsafe_chunk"),
        in_place=in_place,
        random=torch.Tag.nondeterministic_seeded in function.tags and "attention" not in name,
        may_need_values=torch.Tag.dynamic_output_shape in function.tags
        or torch.Tag.data_dependent_output in function.tags,
        reshapes_in_place=torch.Tag.inplace_view in function.tags,
    )
