"""Runs the step that follows a prefill: one more token, with the cache that the prefill left."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import PreTrainedModel

from iron_analyze.scan.trace.attempts import Caller, Run
from iron_analyze.scan.trace.exceptions import STEP_REPEATS_PROMPT
from iron_analyze.scan.trace.failure import TraceError
from iron_analyze.scan.trace.feeds import Context, Feed
from iron_analyze.scan.trace.feeds.context import Part
from iron_analyze.scan.trace.feeds.text import ids, tokens

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems")


class Stepper:
    """Must be made before the prefill, so that it sees an encoder's result."""

    def __init__(self, model: PreTrainedModel, caller: Caller) -> None:
        self.model, self.caller = model, caller
        self.parameters = inspect.signature(model.forward).parameters
        self.encoded: Any = None
        if model.can_generate() and model.config.is_encoder_decoder:
            model.get_encoder().register_forward_hook(self._keep_encoded)

    def _keep_encoded(self, *call: Any) -> None:
        self.encoded = call[-1]

    def cache_of(self, prefill: Run) -> dict[str, Any]:
        """The argument that hands on the cache; empty if the model takes or leaves none."""
        fields = prefill.output if isinstance(prefill.output, Mapping) else {}
        names = [name for name in _CACHE_NAMES if name in self.parameters]
        returned = {name: fields[name] for name in names if name in fields}
        return returned or {name: prefill.cache for name in names[:1] if prefill.cache is not None}

    def step(self, prefill: Run, context: Context, prefill_of: Callable[[int], Run]) -> Run:
        """`prefill_of` runs the prefill again at any length, as a failed step spoils a cache."""
        try:
            return self._after(prefill, context, context.seq_len)
        except TraceError:
            # With the context full, the last step that exists follows one token fewer.
            length = max(context.seq_len - 1, 1)
        try:
            return self._after(prefill_of(length), context, length)
        except TraceError:
            if "position_ids" not in self.parameters:
                raise
        # Where an image is in the cache too, its length is not the position.
        positions = torch.arange(length, length + 1).expand(context.batch, 1)
        return self._after(prefill_of(length), context, length, position_ids=positions)

    def _after(self, prefill: Run, context: Context, length: int, **more: Any) -> Run:
        more |= self.cache_of(prefill)
        count = length + 1 if self.model.config.model_type in STEP_REPEATS_PROMPT else 1
        argument = "input_ids"
        if self.encoded is not None:
            argument, more["encoder_outputs"] = "decoder_input_ids", self.encoded
        token = tokens(context, count)
        if (prompt := prefill.feed.arguments.get(argument)) is not None and prompt.dim() > 2:
            token = ids((context.batch, count, *prompt.shape[2:]))
        part = Part(f"the token after {length:,}", {argument: token})
        return self.caller.call(self.model, Feed({"text": part}), use_cache=True, **more)
