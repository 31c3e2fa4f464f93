"""Builds and runs one model, with torch and transformers set up for that and then put back."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import huggingface_hub.constants
import torch
import transformers
from transformers.utils import import_utils

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.trace import shapes
from iron_analyze.scan.trace.boundaries import boundaries
from iron_analyze.scan.trace.build import build
from iron_analyze.scan.trace.calls import CallTracker
from iron_analyze.scan.trace.choice import choose
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.feeds import Context
from iron_analyze.scan.trace.lenient_types import lenient_types
from iron_analyze.scan.trace.passes import Runner, Trace
from iron_analyze.scan.trace.recorder import Recorder


def trace_model(source: ModelSource, options: ScanOptions, skip_repeats: bool = True) -> Trace:
    """Raises `TraceError` if no part of the model can be traced."""
    with _quiet_and_offline():
        try:
            choice = choose(source)
        except ImportError as error:
            raise TraceError(f"its code does not import: {cause_of(error)}") from error
        with torch.no_grad(), lenient_types(), Recorder() as recorder:
            try:
                model = build(choice)
            except Exception as error:
                raise _build_failure(source, error) from error
            outer_type = model.config.model_type
            context = Context(model.config, source.preprocessor, options, 1, outer_type=outer_type)
            with boundaries(model, recorder):
                tracker = CallTracker(model, recorder, skip_repeats)
                trace = Runner(model, tracker, context).run()
    trace.notes[:0] = choice.notes
    return trace


def _build_failure(source: ModelSource, error: Exception) -> Exception:
    """A value in the user's config is theirs to correct; anything else leaves the source scan."""
    cause = cause_of(error)
    named = error.args[0] if isinstance(error, KeyError) and error.args else None
    key = next(_keys_holding(source.config, named), None) if isinstance(named, str) else None
    if len(source.config) == 1 or source.custom_code or not (key or isinstance(error, ValueError)):
        return TraceError(f"it cannot be built: {cause}")
    cause = f"{key} is {named!r}, which it does not know" if key else cause
    return IronAnalyzeError(
        f"{source.name}: transformers cannot build this config: {cause}",
        "Correct that value, or fetch the publisher's config.json again.",
    )


def _keys_holding(config: Mapping[str, Any], wanted: str) -> Iterator[str]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _keys_holding(value, wanted))
        elif wanted in (value if isinstance(value, list) else [value]):
            yield key


def _never(*args: object, **kwargs: object) -> bool:
    return False


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' warnings, and without its search for kernels on the Hub."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            # Some modeling files look for an attention kernel on the Hub as they are imported.
            patch.object(
                import_utils, "is_flash_attn_kernel_fallback_available", _never, create=True
            ),
        ):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextmanager
def _quiet_and_offline() -> Iterator[None]:
    """Model code must neither write to a report's stream nor fetch anything."""
    try:
        with (
            quiet(),
            redirect_stdout(sys.stderr),
            patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True),
        ):
            yield
    finally:
        shapes.forget()
