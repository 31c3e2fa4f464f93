"""Keeps track of which module is running, and skips blocks that repeat an earlier one."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from transformers import Cache

from iron_analyze.scan.trace.graph import Call
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.repeats import RepeatedBlocks


class CallTracker:
    """Wraps the `forward` of every module of a model that was built for one scan."""

    def __init__(self, model: nn.Module, recorder: Recorder, skip_repeats: bool) -> None:
        self.recorder, self.skip_repeats = recorder, skip_repeats
        self.repeats = RepeatedBlocks(recorder)
        self.called: set[nn.Module] = set()
        #: The cache that modules were last handed, which a model may keep to itself.
        self.cache: Cache | None = None
        stack_sizes = {
            block: len(stack)
            for stack in model.modules()
            if isinstance(stack, nn.ModuleList | nn.Sequential)
            for block in stack
        }
        for path, module in model.named_modules():
            module.forward = self._tracked(module, path, stack_sizes.get(module, 0))

    def forget(self) -> None:
        """Must be called after each pass."""
        self.repeats = RepeatedBlocks(self.recorder)
        self.called = set()
        self.cache = None

    def _tracked(self, module: nn.Module, path: str, stack_size: int) -> Callable[..., Any]:
        forward, recorder = module.forward, self.recorder

        @functools.wraps(forward)
        def tracked(*args: Any, **kwargs: Any) -> Any:
            self.called.add(module)
            if stack_size:
                given = (*args, *kwargs.values())
                self.cache = next((item for item in given if isinstance(item, Cache)), self.cache)
            parent = recorder.call
            recorder.call = call = Call(module, path, parent)
            try:
                if self.skip_repeats and stack_size > 2 and module._modules:
                    return self.repeats.run(call, stack_size, forward, args, kwargs)
                return forward(*args, **kwargs)
            finally:
                recorder.call = parent

        return tracked
