"""Stand-ins for recurrences that loop over the sequence in Python, recorded as one call each."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from iron_analyze.scan.trace.recorder import Recorder
from iron_analyze.scan.trace.tensor import TracedTensor

#: FLOPs per token and channel, counted from transformers' loops.
_WKV_FLOPS = 22
_RG_LRU_FLOPS = 3
#: Per token and element of the matrix state: decay it, add an outer product, and read it out.
_MLSTM_FLOPS = 6


def stand_ins(model: nn.Module, recorder: Recorder) -> Iterator[AbstractContextManager[Any]]:
    for module in model.modules():
        if isinstance(module, nn.LSTM | nn.GRU):
            yield patch.object(module, "forward", partial(_torch_rnn, recorder, module))
        elif (found := _METHODS.get(type(module).__name__)) is not None:
            yield patch.object(module, found[0], partial(found[1], recorder))
    if model_source := sys.modules.get("transformers.models.rwkv.modeling_rwkv"):
        yield patch.object(model_source, "rwkv_linear_attention", partial(_wkv, recorder))


def _record(
    recorder: Recorder,
    function: str,
    flops: int,
    operands: Sequence[Any],
    shapes: Sequence[Sequence[int]],
) -> list[TracedTensor]:
    """`shapes` are those of the sequence that results, and then of the states."""
    uses = tuple(item.use for item in operands if isinstance(item, TracedTensor))
    settings = {"function": function, "flops": flops, "operands": uses}
    node = recorder.record("recurrent", None, (), settings)
    return [recorder.output(node, tuple(shape), operands[0].dtype) for shape in shapes]


def _torch_rnn(recorder: Recorder, rnn: nn.RNNBase, input: Any, hx: Any = None) -> Any:
    if isinstance(input, nn.utils.rnn.PackedSequence):
        raise NotImplementedError("packed sequences cannot be traced")
    rnn.check_input(input if input.dim() == 3 else input[None], None)
    directions, width = 1 + rnn.bidirectional, rnn.proj_size or rnn.hidden_size
    batch = [input.shape[0 if rnn.batch_first else 1]] if input.dim() == 3 else []
    widths = [width, rnn.hidden_size] if isinstance(rnn, nn.LSTM) else [width]
    shapes = [(*input.shape[:-1], directions * width)]
    shapes += [(directions * rnn.num_layers, *batch, n) for n in widths]
    weights = list(rnn.parameters())
    flops = 2 * (input.numel() // rnn.input_size) * sum(w.numel() for w in weights if w.dim() > 1)
    initial = hx if isinstance(hx, tuple | list) else [hx]
    operands = [input, *initial, *weights]
    sequence, *states = _record(recorder, rnn.mode.lower(), flops, operands, shapes)
    return sequence, tuple(states) if len(states) > 1 else states[0]


def _wkv(
    recorder: Recorder,
    decay: Any,
    first: Any,
    key: torch.Tensor,
    value: Any,
    state: Any = None,
    return_state: bool = False,
) -> Any:
    operands = [key, value, decay, first, *(state or ())]
    shapes = [key.shape, *[(key.shape[0], key.shape[2])] * 3]
    sequence, *states = _record(recorder, "wkv", _WKV_FLOPS * key.numel(), operands, shapes)
    return sequence, states if return_state or state is not None else None


def _rg_lru(
    recorder: Recorder,
    hidden_states: torch.Tensor,
    recurrent_gate: Any,
    reset: Any,
    recurrent_states: Any,
    acc_dtype: Any = None,
) -> Any:
    shape, flops = hidden_states.shape, _RG_LRU_FLOPS * hidden_states.numel()
    operands = [hidden_states, recurrent_gate, reset, recurrent_states]
    return tuple(_record(recorder, "rg_lru", flops, operands, [shape, (shape[0], shape[2])]))


def _mlstm(recorder: Recorder, query: torch.Tensor, value: torch.Tensor, **others: Any) -> Any:
    batch, heads, _, key_dim = query.shape
    states = [(batch, heads, key_dim, value.shape[-1]), (batch, heads, key_dim), (batch, heads, 1)]
    flops = _MLSTM_FLOPS * value.numel() * key_dim
    operands = [query, value, *others.values()]
    sequence, *last = _record(recorder, "mlstm", flops, operands, [value.shape, *states])
    return sequence, tuple(last)


#: By the module's class: the method that holds the loop, and what takes its place.
_METHODS: Mapping[str, tuple[str, Callable[..., Any]]] = {
    "RecurrentGemmaRglru": ("_rnn_scan", _rg_lru),
    "xLSTMBackend": ("forward", _mlstm),
}
