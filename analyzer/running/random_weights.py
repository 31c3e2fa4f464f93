"""Random weights that give operators much to get wrong, yet do not amplify rounding."""

from contextlib import ExitStack
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.running.feeding import Feed
from iron_analyze.running.loading import PLAIN
from iron_analyze.running.tasks import least_cosine, main_result
from iron_analyze.scan.trace.choice import choose

#: What transformers must keep of its own result when each layer's output is rounded.
_STEADY_COSINE = 0.9998
_MOST_HALVINGS = 4


def with_random_weights(source: ModelSource, seed: int) -> PreTrainedModel:
    """transformers starts with constant norms, and matrices so small that attention is uniform."""
    choice = choose(source)
    torch.manual_seed(seed)
    model: PreTrainedModel = choice.model_class._from_config(
        choice.config, dtype=torch.float32, **PLAIN
    )
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear | Conv1D):
            layer.weight.normal_(std=max(layer.weight.shape) ** -0.5)
    for weight in model.parameters():
        if weight.is_floating_point():
            if weight.min() == weight.max():
                weight.add_(
                    torch.randn_like(weight), alpha=0.1 if weight.squeeze().dim() < 2 else 0.02
                )
            # As in a bfloat16 checkpoint.
            weight.copy_(weight.bfloat16())
    if model.can_generate() and model.config.is_encoder_decoder:
        settings = model.generation_config
        settings.decoder_start_token_id = settings.decoder_start_token_id or 0
    model.eval()
    return model


def damp_until_steady(model: PreTrainedModel, feed: Feed) -> None:
    """Training would have left a model that bfloat16 can run. No operator takes part in this."""
    tables = {m.weight for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    for _ in range(_MOST_HALVINGS):
        wanted = main_result(model(**feed.inputs))[1]
        with ExitStack() as hooks:
            for layer in model.modules():
                hooks.enter_context(layer.register_forward_hook(_rounded))
            found = main_result(model(**feed.inputs))[1]
        if least_cosine(found, wanted) >= _STEADY_COSINE:
            return
        for weight in model.parameters():
            if weight.is_floating_point() and weight not in tables:
                weight.mul_(0.5)


def _rounded(layer: torch.nn.Module, inputs: Any, output: Any) -> Any:
    is_activation = isinstance(output, torch.Tensor) and output.is_floating_point()
    return output.bfloat16().to(output.dtype) if is_activation else output
