"""Stand-ins for the parts of transformers that cannot be, or need not be, traced call by call."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from transformers import masking_utils

from iron_analyze.scan.trace import recurrent
from iron_analyze.scan.trace.graph import map_nested
from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import TracedTensor

#: The recurrences that transformers marks as replaceable by a Hub kernel. The mark is a contract
#: on what the function computes, and their fallbacks loop over the sequence in Python.
RECURRENCES = frozenset(
    {
        *("selective_scan_fn", "mamba_chunk_scan_combined", "selective_state_update"),
        *("chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"),
        *("chunk_kda", "fused_recurrent_kda"),
    }
)


@contextmanager
def boundaries(model: nn.Module, recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        for source in {type(module).__module__ for module in model.modules()}:
            for name, function in list(vars(sys.modules[source]).items()):
                is_marked = isinstance(function, nn.Module) and hasattr(
                    function, "kernel_layer_name"
                )
                if is_marked and function.kernel_layer_name in RECURRENCES:
                    stand_in = _recurrence(function, recorder)
                    stack.enter_context(patch.object(sys.modules[source], name, stand_in))
        for stand_in_loop in recurrent.stand_ins(model, recorder):
            stack.enter_context(stand_in_loop)
        masks = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS._local_mapping
        stack.enter_context(patch.dict(masks, eager=_mask_with_span))
        stack.enter_context(patch.object(nn.functional, "scaled_dot_product_attention", _attention))
        # The fused paths of torch's own layers hide the operations that they are made of.
        stack.enter_context(patch.object(torch.backends.mha, "_is_fastpath_enabled", False))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False))
        yield


def _recurrence(function: Any, recorder: Recorder) -> Callable[..., Any]:
    signature = inspect.signature(function.forward)
    name = function.kernel_layer_name

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {key: item for key, item in bound.arguments.items() if key != "kwargs"}
        uses = {key: map_nested(lambda t: t.use, item, TracedTensor) for key, item in given.items()}
        node = recorder.record(name, None, (), uses)
        stream = given["value"] if "value" in given else given["hidden_states"]
        result = recorder.output(node, tuple(stream.shape), stream.dtype)
        state = recorder.output(node, _state_shape(given), torch.float32)
        if "state" in given:
            given["state"].copy_(state)
        # The delta rule returns a pair whether or not its state was asked for.
        paired = (
            "value" in given or given.get("return_last_state") or given.get("return_final_states")
        )
        return (result, state) if paired else result

    return stand_in


def _state_shape(given: Mapping[str, Any]) -> tuple[int, ...]:
    if "state" in given:
        return tuple(given["state"].shape)
    if "value" in given:
        batch, _, heads, value_dim = given["value"].shape
        return (batch, heads, given["key"].shape[-1], value_dim)
    shape = given["hidden_states"].shape
    if len(shape) == 4:
        return (shape[0], *shape[2:], given["B"].shape[-1])
    return (shape[0], *given["A"].shape)


def _mask_with_span(*args: Any, **kwargs: Any) -> torch.Tensor | None:
    """transformers' mask, noting its window even when the sequence is too short to show it."""
    mask = masking_utils.eager_mask(*args, **{**kwargs, "use_vmap": False})
    if isinstance(mask, TracedTensor) and (length := kwargs.get("local_size")):
        chunked = length == getattr(kwargs.get("config"), "attention_chunk_size", None)
        mask.traced_storage.value.span = ("chunk" if chunked else "window", length)
    return mask


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """torch's fused attention spelt out, so that one recogniser serves both forms."""
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1).to(value.dtype) @ value
