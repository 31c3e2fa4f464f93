"""Builds and runs one model, with torch and transformers set up for that and then put back."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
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
from iron_analyze.scan.trace.passes import Runner, Trace
from iron_analyze.scan.trace.recorder import Recorder


def trace_model(source: ModelSource, options: ScanOptions, skip_repeats: bool = True) -> Trace:
    """Raises `TraceError` if no part of the model can be traced."""
    with _quiet_and_offline():
        try:
            choice = choose(source)
        except ImportError as error:
            raise TraceError(f"its code does not import: {cause_of(error)}") from error
        with torch.no_grad(), Recorder() as recorder:
            try:
                model = build(choice)
            except Exception as error:
                if (
                    isinstance(error, ValueError)
                    and len(source.config) > 1
                    and not source.custom_code
                ):
                    raise IronAnalyzeError(
                        f"{source.name}: transformers cannot build this config: {cause_of(error)}",
                        "Correct that value, or fetch the publisher's config.json again.",
                    ) from error
                raise TraceError(f"it cannot be built: {cause_of(error)}") from error
            outer_type = model.config.model_type
            context = Context(model.config, source.preprocessor, options, 1, outer_type=outer_type)
            with boundaries(model, recorder):
                tracker = CallTracker(model, recorder, skip_repeats)
                trace = Runner(model, tracker, context).run()
    trace.notes[:0] = choice.notes
    return trace


def _never(*args: object, **kwargs: object) -> bool:
    return False


@contextmanager
def _quiet_and_offline() -> Iterator[None]:
    """Model code must neither write to a report's stream nor fetch anything."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(sys.stderr),
            patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True),
            # Some modeling files look for an attention kernel on the Hub as they are imported.
            patch.object(
                import_utils, "is_flash_attn_kernel_fallback_available", _never, create=True
            ),
        ):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        shapes.forget()
