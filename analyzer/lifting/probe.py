"""Writes the expressions by which a generated test runs a layer and gets at its tensors.

An operand that is no argument or weight of the layer is taken from the ATen call that reads it,
which the test finds by the function that makes the call and by how many like it came before.
"""

import inspect
import itertools

import torch
from torch import nn
from transformers import PreTrainedModel

from iron_analyze.lifting.arguments import argument_text, cut_shape, is_passed, is_table_of_sizes
from iron_analyze.lifting.calls import is_contiguous
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.lifting.observing import Site, uses_in
from iron_analyze.scan.recognise.group import (
    common_call,
    is_inside,
    is_plain_copy,
    known_number,
    source,
)
from iron_analyze.scan.trace.graph import Call, Node, Origin, Use, whole

#: The generated test gives larger tensors no memory, unless the operation reads them.
LARGE = 1 << 20
_SHORTEST_CUT = 16
_LONGEST_UNCUT = 2048


class Probe:
    def __init__(self, site: Site, lengths: set[int] | None) -> None:
        """Axes of the layer's arguments that have one of `lengths` are cut to `TOKENS`.

        With None, the layer is run on the whole prompt.
        """
        self.site = site
        self.call = _enclosing_call(site)
        self.invocation = site.observation.invocations[self.call]
        names = inspect.signature(type(self.layer).forward).parameters
        given = dict(zip(list(names)[1:], self.invocation.args, strict=False))
        self._given = given | self.invocation.kwargs
        self.lengths: set[int] = set()
        if lengths and not any(itertools.starmap(is_table_of_sizes, self._given.items())):
            self.lengths = {n for n in lengths if n > _SHORTEST_CUT}
            self.lengths |= _long_attention(site, self.call)
        required = [name for name in names if names[name].default is inspect.Parameter.empty]
        # Of what arrives through **kwargs, layers read only the positions.
        accepted = {*names, "position_ids"}
        #: The text of each argument of the layer.
        self.arguments = {
            name: argument_text(name, item, self.lengths)
            for name, item in self._given.items()
            if name in accepted and (is_passed(name, item) or name in required)
        }
        #: Weights that the test makes even if they are large, with their shapes there.
        self.shapes: dict[str, tuple[int, ...]] = {}
        #: By label, the ATen calls whose tensors the test keeps.
        self.taps: dict[str, tuple[str, str, int]] = {}
        self.rounded: list[str] = []
        self.needs_output = False
        #: Lines that come between building the layer and running it.
        self.preparation = ""
        self._weights = {
            tensor.use.value: name
            for name, tensor in [*self.layer.named_parameters(), *self.layer.named_buffers()]
            if hasattr(tensor, "use")
        }

    @property
    def layer(self) -> nn.Module:
        return self.call.module

    def operand(self, use: Use, reader: Node | None = None) -> str:
        """A tensor that one of the operation's calls reads, in the shape that it reads it."""
        original = source(use)
        for name, item in self._given.items():
            same = isinstance(item, Use) and use.shape == item.shape
            if same and name in self.arguments and item in (use, original):
                return f"inputs[{name!r}]"
        if original.value in self._weights and original.origin == Origin.WEIGHT:
            stored = original.value.layout
            if original.layout == stored and use.shape == stored.shape:
                return self.weight(self._weights[original.value])
        self.keep_weights_of(use)
        reader = reader or next(node for node in self.site.group.nodes if use in node.inputs)
        while is_plain_copy(reader) and reader not in self.site.own:
            # In float32 the layer makes other copies than it did in the trace.
            copy = reader.output
            reader = next(node for node in copy.users if node in self.site.group.nodes)
            use = next(read for read in reader.inputs if read.value is copy)
        return f"calls.inputs[{self._tap(reader)!r}][{reader.inputs.index(use)}]"

    def result(self, node: Node, index: int = 0) -> str:
        """What `node` gives."""
        made, returned = whole(node.outputs[index]), self.invocation.result
        is_returned = isinstance(returned, Use) and returned.shape == made.shape
        if is_returned and source(returned) == made and is_contiguous(made.layout):
            self.needs_output = True
            return "output"
        return f"calls.outputs[{self._tap(node)!r}][{index}]"

    def weight(self, name: str, shape: tuple[int, ...] | None = None) -> str:
        owner, _, leaf = name.rpartition(".")
        tensor = getattr(self.layer.get_submodule(owner), leaf)
        if shape or tensor.numel() > LARGE or not isinstance(tensor, nn.Parameter):
            self.shapes.setdefault(name, shape or tuple(tensor.shape))
        plain = all(step.isidentifier() for step in name.split("."))
        return f"layer.{name}" if plain else f"layer.get_parameter({name!r})"

    def is_positional(self) -> bool:
        """Whether the model passes just these arguments, and by position."""
        return list(self.arguments) == list(self._given)[: len(self.invocation.args)]

    def is_plain(self) -> bool:
        """Whether the layer is the operation and no more, so that nothing hinders a run."""
        return not self.taps and len(self.arguments) == 1 and not any(self.layer.children())

    def round_constants(self, node: Node) -> None:
        """Has the test round a number that the layer makes in its own precision, as bf16 would."""
        for use in node.inputs:
            made_here = use.node is not None and is_inside(use.node, self.call)
            if made_here and use.value.dtype == torch.bfloat16 and known_number(use) is not None:
                self.rounded.append(self._tap(node))

    def pass_masks(self) -> None:
        """Gives the layer random masks, as the model's own may hide nothing."""
        for name, item in self._given.items():
            if "mask" not in name or not isinstance(item, Use):
                continue
            # A packed mask holds running counts, one more than there are tokens.
            is_packed = item.shape[-1] - 1 in self.lengths
            if not item.value.dtype.is_floating_point and not is_packed:
                self.arguments[name] = f"torch.rand({cut_shape(name, item, self.lengths)}) > 0.3"

    def mask_parameter(self) -> str | None:
        """The mask that must be made anew for fewer tokens."""
        masks = (name for name, item in self._given.items() if "mask" in name and uses_in(item))
        return next(masks, None) if self.lengths else None

    def keep_weights_of(self, use: Use) -> None:
        pending = [use.value] if use.origin == Origin.WEIGHT else []
        while pending:
            value = pending.pop()
            if value in self._weights and value.layout.size > LARGE:
                self.weight(self._weights[value])
            elif value.node is not None:
                pending += [u.value for u in value.node.inputs if u.origin == Origin.WEIGHT]

    def _tap(self, node: Node) -> str:
        place = (self._maker(node), node.name)
        alike = [n for n in self.site.inside(self.call) if (self._maker(n), n.name) == place]
        key, name = (*place, alike.index(node)), node.name.strip("_")
        labels = itertools.chain([name], (f"{name} {count}" for count in itertools.count(2)))
        return next(label for label in labels if self.taps.setdefault(label, key) == key)

    def _maker(self, node: Node) -> str:
        stack = self.site.stack(node)
        return stack[-1].code.co_qualname if stack else ""


def _enclosing_call(site: Site) -> Call:
    call: Call | None = site.call
    for node in site.own:
        call = common_call(call, node.call)
    whole_calls = (c for c in (call or site.call).lineage() if c in site.observation.invocations)
    if (found := next(whole_calls, None)) is None:
        raise UnliftableError("the model computes it outside the call of any module")
    return found


def _long_attention(site: Site, call: Call) -> set[int]:
    """The patches of an image that a block attends to, if that would make the test slow."""
    if isinstance(call.module, PreTrainedModel):
        return set()
    inner = [g for g in site.groups if g.kind == "attention" and is_inside(g.nodes[0], call)]
    return {keys for group in inner if (keys := group.attributes["keys"]) > _LONGEST_UNCUT}
