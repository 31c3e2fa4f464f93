"""The inputs that a scan would make up for a model, filled with random values."""

from collections.abc import Iterator
from contextlib import suppress
from inspect import signature
from typing import Any

import torch
from transformers import PreTrainedModel

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.running.execution import CHECK_INSTEAD
from iron_analyze.running.feeding import Feed
from iron_analyze.running.shrinking import PROMPT_TOKENS
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.trace.attempts import NO_INPUT
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.feeds import Context, feeds, modalities_of
from iron_analyze.scan.trace.graph import Mark, Origin
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import TracedTensor
from iron_analyze.scan.trace.values import evaluate

_AUDIO_SECONDS = 1
#: Below the special tokens of a shrunken vocabulary.
_HIGHEST_TOKEN = 400


def random_feed(model: PreTrainedModel, source: ModelSource, seed: int) -> Feed:
    """The first that transformers runs on. A generator that can take text alone gets only that."""
    cause = None
    for arguments in _candidates(model, source):
        torch.manual_seed(seed)
        inputs = {name: _real(item, model) for name, item in arguments.items()}
        if "input_ids" in inputs and "attention_mask" in signature(model.forward).parameters:
            inputs.setdefault("attention_mask", torch.ones(inputs["input_ids"].shape[:2]).long())
        if "decoder_input_ids" in inputs and model.can_generate():
            inputs["decoder_input_ids"] = inputs["decoder_input_ids"][:, :1]
        try:
            model(**inputs)
        except Exception as error:
            cause = cause or cause_of(error)
        else:
            return Feed(inputs)
    raise IronAnalyzeError(
        f"{source.name} does not run on random inputs: {cause or NO_INPUT}",
        CHECK_INSTEAD,
    )


def _candidates(model: PreTrainedModel, source: ModelSource) -> Iterator[dict[str, Any]]:
    every = modalities_of(model.forward)
    is_prompted = model.can_generate() and model.main_input_name == "input_ids"
    options = ScanOptions(audio_seconds=_AUDIO_SECONDS)
    outer_type = model.config.model_type
    context = Context(model.config, source.preprocessor, options, PROMPT_TOKENS, {}, outer_type)
    for modalities in [["text"]] if is_prompted else [every, *([each] for each in every)]:
        made = []
        with suppress(TraceError), Recorder():
            made += [feed.arguments for feed in feeds(model.forward, modalities, context)]
        yield from made


def _real(item: Any, model: PreTrainedModel) -> Any:
    if isinstance(item, list | tuple):
        return type(item)(_real(inner, model) for inner in item)
    if isinstance(item, dict):
        return {key: _real(inner, model) for key, inner in item.items()}
    if not isinstance(item, TracedTensor):
        return item
    if item.use.origin == Origin.ACTIVATION:
        return torch.randn(item.shape)
    if item.use.value.marks & Mark.TOKENS:
        highest = min(getattr(model.config.get_text_config(), "vocab_size", 1), _HIGHEST_TOKEN)
        return torch.randint(highest // 4, highest, item.shape)
    known = evaluate(item.use).clone()
    return known.float() if known.is_floating_point() else known
