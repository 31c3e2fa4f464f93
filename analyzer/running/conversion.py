"""Turns a transformers model into one whose every call is traced and then run on operators."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from transformers import PreTrainedModel

from iron_analyze.checking import Folder
from iron_analyze.emulator.session import emulate
from iron_analyze.running.catalogue import Catalogue
from iron_analyze.running.execution import Execution, OnCpu, Tally
from iron_analyze.running.likeness import refuse_if_unlike
from iron_analyze.scan.trace import shapes
from iron_analyze.scan.trace.attempts import without_idle_draws
from iron_analyze.scan.trace.boundaries import boundaries
from iron_analyze.scan.trace.build import build
from iron_analyze.scan.trace.choice import Choice
from iron_analyze.scan.trace.graph import Call, Mark, Node, Origin, Use, Value
from iron_analyze.scan.trace.lenient_types import lenient_types
from iron_analyze.scan.trace.recorder import Recorder, constant, contiguous
from iron_analyze.scan.trace.tensor import TracedTensor
from iron_analyze.scan.trace.tracing import quiet

#: Stands for the calls of earlier passes, which made what a cache holds.
_EARLIER = Node("earlier pass", None, (), {}, [], None, -1)


class _RecorderWithValues(Recorder):
    """A model that branches on a computed value gets the real one."""

    def read(self, use: Use) -> torch.Tensor:
        with torch.utils._python_dispatch._disable_current_modes():
            return OnCpu().get(use)


class Conversion:
    """`model` is a twin of the given one, and shares its weights if they are float32."""

    def __init__(
        self, original: PreTrainedModel, device: str, hardware: bool, folders: Iterable[Folder]
    ) -> None:
        self.tally = Tally()
        self.catalogue = Catalogue(folders, device)
        self._npu: Callable[[], AbstractContextManager[Any]] = (
            nullcontext if hardware else functools.partial(emulate, device)
        )
        self._recorder = _RecorderWithValues()
        with torch.inference_mode(False), torch.no_grad(), lenient_types(), self._recorder:
            self.model = build(Choice(copy.deepcopy(original.config), type(original)))
        refuse_if_unlike(original, self.model)
        _untie_as_in(original, self.model)
        _share_weights(original, self.model)
        if hasattr(original, "generation_config"):
            self.model.generation_config = copy.deepcopy(original.generation_config)
        self._recorder.call = None
        for path, module in self.model.named_modules():
            module.forward = self._tracked(module, path)

    def _tracked(self, module: torch.nn.Module, path: str) -> Callable[..., Any]:
        forward, recorder = module.forward, self._recorder

        @functools.wraps(forward)
        def tracked(*args: Any, **kwargs: Any) -> Any:
            parent = recorder.call
            recorder.call = Call(module, path, parent)
            try:
                return forward(*args, **kwargs) if parent else self._pass(forward, args, kwargs)
            finally:
                recorder.call = parent

        return tracked

    # In inference mode, composite calls such as `to` would reach the recorder undivided.
    @torch.inference_mode(False)
    @torch.no_grad()
    def _pass(self, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`generate` may enter at any module, as it does at an encoder."""
        given = dict(zip(inspect.signature(forward).parameters, args, strict=False)) | kwargs
        given = {
            name: _replace_tensors(item, functools.partial(_traced, name))
            for name, item in given.items()
        }
        nodes = self._recorder.nodes = []
        try:
            with quiet(), lenient_types(), self._recorder, boundaries(self.model, self._recorder):
                output = forward(**given)
            with self._npu():
                execution = Execution(without_idle_draws(nodes), self.catalogue, self.tally)
                execution.run(_traced_values((given, output)))

            def real(tensor: torch.Tensor, in_cache: bool) -> torch.Tensor:
                return execution.get(tensor.use) if isinstance(tensor, TracedTensor) else tensor

            return _replace_tensors((given, output), real)[1]
        finally:
            for node in nodes:
                for use in node.inputs:
                    use.value.users.clear()


def _traced(name: str, tensor: torch.Tensor, in_cache: bool) -> torch.Tensor:
    if isinstance(tensor, TracedTensor) or not tensor.numel():
        return tensor
    if not tensor.is_floating_point() or "mask" in name:
        return constant(tensor, Mark.TOKENS if name.endswith("input_ids") else Mark.NONE)
    value = Value(contiguous(tuple(tensor.shape)), shapes.DTYPE, Origin.ACTIVATION)
    value.node, value.data = _EARLIER if in_cache else None, tensor.float().flatten().clone()
    return TracedTensor.holding(value)


def _traced_values(item: Any) -> list[Value]:
    values = []

    def note(tensor: torch.Tensor, in_cache: bool) -> torch.Tensor:
        if isinstance(tensor, TracedTensor):
            values.append(tensor.use.value)
        return tensor

    _replace_tensors(item, note)
    return values


def _replace_tensors(item: Any, change: Callable[..., Any], in_cache: bool = False) -> Any:
    """Caches are changed in place, as the caller holds on to them; the rest is copied."""
    if isinstance(item, torch.Tensor):
        return change(item, in_cache)
    if type(item) in (tuple, list):
        return type(item)(_replace_tensors(inner, change, in_cache) for inner in item)
    if isinstance(item, dict):
        changed = copy.copy(item)
        for key, inner in item.items():
            changed[key] = _replace_tensors(inner, change, in_cache)
        return changed
    is_cache = any("Cache" in base.__name__ for base in type(item).__mro__)
    if is_cache and not isinstance(item, type):
        vars(item).update(_replace_tensors(vars(item), change, in_cache=True))
    return item


def _untie_as_in(original: PreTrainedModel, twin: PreTrainedModel) -> None:
    """transformers leaves weights apart if the checkpoint's differ, whatever the config says."""
    stored = dict(original.named_parameters(remove_duplicate=False))
    first: dict[int, torch.Tensor] = {}
    for name, weight in list(twin.named_parameters(remove_duplicate=False)):
        is_apart = first.setdefault(id(weight), stored[name]) is not stored[name]
        if is_apart and isinstance(weight, TracedTensor):
            path, _, attribute = name.rpartition(".")
            value = Value(weight.use.value.layout, weight.dtype, Origin.WEIGHT, name=name)
            twin.get_submodule(path)._parameters[attribute] = TracedTensor.holding(value)  # type: ignore[assignment]


def _share_weights(original: PreTrainedModel, twin: PreTrainedModel) -> None:
    stored = dict(original.named_buffers(remove_duplicate=False))
    stored.update(original.named_parameters(remove_duplicate=False))
    for name, tensor in [*twin.named_parameters(), *twin.named_buffers()]:
        if isinstance(tensor, TracedTensor) and tensor.use.layout == tensor.use.value.layout:
            real = stored[name].detach()
            holder = OnCpu()
            holder.put(tensor.use.value, real)
            tensor.use.value.data = holder.storages[tensor.use.value]
