import gc
import subprocess
import sys

import pytest
import torch
from torch import nn

from iron_analyze import IronAnalyzeError
from iron_analyze.scan.trace.recorder import Recorder, activation
from iron_analyze.scan.trace.recurrent import stand_ins
from tests.trace.tiny import STACK, scan, select, unknown


@pytest.mark.parametrize("model", ["gptj", "codegen", "gpt2"])
def test_with_the_context_full_the_step_follows_one_token_fewer(model):
    found = scan({"model_type": model, "n_layer": 1, "n_positions": 64})
    assert found.seq_len == 64
    assert select(found, "attention", phase="decode")[0].attributes["keys"] == 64
    assert not unknown(found)


def test_positions_kept_for_padding_shorten_the_default_length():
    roberta = {"model_type": "roberta", **STACK, "max_position_embeddings": 514}
    assert scan(roberta).seq_len == 512
    with pytest.raises(IronAnalyzeError, match="positions for 512 tokens, not 513"):
        scan(roberta, seq_len=513)


@pytest.mark.parametrize("model", ["rwkv", "recurrent_gemma", "xlstm"])
def test_a_loop_over_tokens_is_one_operation(model):
    found = scan({"model_type": model, "num_hidden_layers": 3})
    (prefill,), (step,) = (select(found, "recurrent", phase=p) for p in ("prefill", "decode"))
    assert prefill.flops == found.seq_len * step.flops
    assert prefill.count == step.count == (2 if model == "recurrent_gemma" else 3)


@pytest.mark.parametrize(
    "rnn",
    [
        nn.LSTM(4, 6, num_layers=2),
        nn.LSTM(4, 6, batch_first=True, bidirectional=True, proj_size=3),
        nn.GRU(4, 6, batch_first=True),
    ],
)
@pytest.mark.parametrize("shape", [(5, 2, 4), (5, 4)])
def test_torchs_recurrent_layers_keep_their_shapes(rnn, shape):
    def shapes(result):
        return [tuple(tensor.shape) for tensor in torch.utils._pytree.tree_leaves(result)]

    expected, recorder = shapes(rnn(torch.zeros(shape))), Recorder()
    with recorder, next(stand_ins(rnn, recorder)):
        assert shapes(rnn(activation(shape, torch.float32))) == expected
    assert [node.name for node in recorder.nodes] == ["recurrent"]


def test_a_model_that_only_prepares_the_prompt_decodes_with_the_model_within():
    text = {"model_type": "opt", "num_hidden_layers": 1}
    parts = {"vision_config": STACK, "qformer_config": STACK, "text_config": text}
    found = scan({"model_type": "blip-2", **parts, "image_token_index": 9}, seq_len=64)
    assert select(found, "attention", "text", "decode")[0].attributes["keys"] == 65


def test_only_a_bare_types_config_is_completed_and_the_report_says_so():
    assert any("head_dim was set to 128" in note for note in scan("ministral").notes)
    own = scan({"model_type": "ministral", "head_dim": 64, "num_hidden_layers": 1})
    assert select(own, "attention")[0].attributes["head_dim"] == 64
    assert not any("was set" in note for note in own.notes)


def test_importing_a_model_looks_for_no_kernel_on_the_hub():
    program = """
import transformers.utils.import_utils as imports
from iron_analyze.inputs.resolve import resolve
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.traced import scan_by_tracing
imports.is_flash_attn_kernel_fallback_available = lambda fa_version: print("looked")
print(scan_by_tracing(resolve("gpt_neo"), ScanOptions()).method)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("trace\n", "")


def test_a_scan_leaves_no_model_in_memory():
    def models():
        gc.collect()
        return sum(type(item).__name__ == "LlamaDecoderLayer" for item in gc.get_objects())

    before = models()
    scan("llama")
    assert models() == before
