"""Builds a model whose weights have shapes but no elements."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights

from iron_analyze.scan.trace.choice import Choice
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.graph import Mark, Origin, Value
from iron_analyze.scan.trace.recorder import contiguous
from iron_analyze.scan.trace.shapes import DTYPE
from iron_analyze.scan.trace.tensor import Storage, TracedTensor


class UnbuiltTower(nn.Module):
    """Takes the place of a tower whose constructor failed, so that the rest can be traced."""

    def __init__(self, class_name: str, config: Any, cause: str) -> None:
        super().__init__()
        self.class_name = class_name
        self.config = config
        self.cause = cause

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise TraceError(self.cause)


def build(choice: Choice) -> PreTrainedModel:
    """Must be called while a `Recorder` is active."""
    with no_init_weights(), _towers_may_fail(choice.config):
        model: PreTrainedModel = choice.model_class._from_config(
            choice.config,
            dtype=DTYPE,
            attn_implementation="eager",
            # The one form of transformers' experts that never reads which were chosen.
            experts_implementation="batched_mm",
        )
    model.tie_weights()
    model.eval()
    _mark_weights(model)
    return model


@contextmanager
def _towers_may_fail(root: Any) -> Iterator[None]:
    from_config = PreTrainedModel._from_config.__func__  # type: ignore[attr-defined]
    lacking: list[ImportError] = []

    def guarded(cls: type[Any], /, config: Any, **kwargs: Any) -> Any:
        try:
            return from_config(cls, config, **kwargs)
        except ImportError as error:
            if config is root:
                raise
            lacking.append(error)
            return UnbuiltTower(cls.__name__, config, cause_of(error))

    with patch.object(PreTrainedModel, "_from_config", classmethod(guarded)):
        try:
            yield
        except AttributeError as error:
            # The rest was to be built to fit that tower.
            raise lacking[0] if lacking else error from None


def _mark_weights(model: nn.Module) -> None:
    """Forgets the initial value of everything that a checkpoint would replace."""
    weights: dict[str, Tensor] = dict(model.named_parameters())
    for path, module in model.named_modules():
        for name, buffer in module._buffers.items():
            stored = name not in module._non_persistent_buffers_set
            if not (stored and isinstance(buffer, TracedTensor) and buffer.is_floating_point()):
                continue
            # A stored table of positions is a constant, not something learnt.
            if not buffer.use.value.marks & Mark.POSITIONS:
                weights[f"{path}.{name}".lstrip(".")] = buffer
    for name, weight in weights.items():
        if isinstance(weight, TracedTensor):
            weight.requires_grad_(False)
            layout = weight.traced_layout
            if layout.offset or layout.distinct != layout.size or layout.shape != weight.shape:
                layout = contiguous(tuple(weight.shape))
            weight.traced_layout = layout
            weight.traced_storage = Storage(Value(layout, weight.dtype, Origin.WEIGHT, name=name))
