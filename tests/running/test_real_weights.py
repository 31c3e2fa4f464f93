"""Saved models, from Python and from the command line."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import iron_analyze
from iron_analyze import IronAnalyzeError
from iron_analyze.cli import output
from iron_analyze.running import conversion, divergence, loading
from iron_analyze.running.launcher import Launcher
from iron_analyze.running.terminal import print_run


def command(*words):
    words = [sys.executable, "-m", "iron_analyze", "run", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def printed(run, capsys):
    print_run(output.page(), run)
    return " ".join(capsys.readouterr().out.split())


def test_a_converted_model_is_called_and_generates_as_the_original(llama):
    before = {name: weight.clone() for name, weight in llama.state_dict().items()}
    converted = iron_analyze.convert(llama)
    tokens = torch.tensor([[5, 9, 33, 12, 7], [8, 8, 21, 40, 6]])
    found, wanted = converted(tokens).logits, llama(tokens).logits
    assert type(found) is torch.Tensor
    assert 0 < (found - wanted).norm() / wanted.norm() < 0.02
    generated = (model.generate(tokens[:1], max_new_tokens=4) for model in (converted, llama))
    assert torch.equal(*generated)
    torch.testing.assert_close(llama.state_dict(), before, rtol=0, atol=0)


def test_padding_in_a_batch_is_masked(llama):
    tokens = torch.tensor([[0, 0, 33, 12, 7], [8, 8, 21, 40, 6]])
    found, wanted = (
        model(tokens, attention_mask=(tokens != 0).long()).logits[:, -1]
        for model in (iron_analyze.convert(llama), llama)
    )
    assert (found - wanted).norm() / wanted.norm() < 0.02


def test_the_chat_template_is_used_and_the_text_streams(llama, chat_folder):
    pieces = []
    found = iron_analyze.run(chat_folder, prompt="w3 w7", max_tokens=4, on_text=pieces.append)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_folder)
    prompt = tokenizer("user w3 w7 bot", return_tensors="pt").input_ids
    assert found.text == tokenizer.decode(llama.generate(prompt, max_new_tokens=4)[0, 4:])
    assert "".join(pieces) == found.text
    assert len(pieces) > 2


def test_the_command_prints_json(chat_folder):
    done = command(chat_folder, "--prompt", "w1", "--max-tokens", 2, "--json")
    found = json.loads(done.stdout)
    assert done.returncode == 0
    assert len(found["text"].split()) == 2
    assert found["cosine"] >= 0.999
    assert found["npu_flops_share"] >= 0.99


def test_a_wrong_operator_is_found_with_real_weights(monkeypatch, chat_folder):
    call = Launcher.__call__

    def faulty(launcher, *given, **named):
        return call(launcher, *given, **named) * (-1 if launcher.kernel.kind == "attention" else 1)

    monkeypatch.setattr(Launcher, "__call__", faulty)
    found = iron_analyze.run(chat_folder, prompt="w1", max_tokens=2)
    assert (found.agrees, found.divergence.path) == (False, "model.layers.0.self_attn")


def test_rounding_is_told_from_a_fault(monkeypatch, chat_folder, capsys):
    monkeypatch.setattr(divergence, "LEAST_COSINE", 1 - 1e-12)
    found = iron_analyze.run(chat_folder, prompt="w1", max_tokens=2)
    assert not found.agrees
    assert not found.divergence.is_fault
    assert 0.99 < found.divergence.bfloat16_cosine < 1
    assert "Cause: rounding" in printed(found, capsys)


def test_rounding_is_not_blamed_for_wrong_weights(monkeypatch, llama, chat_folder, capsys):
    share = conversion._share_weights
    llama.lm_head.weight.data.normal_()
    monkeypatch.setattr(conversion, "_share_weights", lambda _, twin: share(llama, twin))
    found = iron_analyze.run(chat_folder, prompt="w1", max_tokens=2)
    assert "Cause: not found" in printed(found, capsys)


def test_a_sound_is_resampled_and_transcribed_as_transformers_does(tmp_path):
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=32,
        num_attention_heads=2,
        intermediate_size=32,
        vocab_size=4,
        conv_dim=[16, 16],
        conv_kernel=[10, 3],
        conv_stride=[5, 2],
        num_hidden_layers=1,
        num_conv_pos_embeddings=8,
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "A": 1, "B": 2, "|": 3}))
    transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").save_pretrained(tmp_path)
    stereo = np.random.default_rng(0).uniform(-0.5, 0.5, (2400, 2))
    soundfile.write(tmp_path / "noise.flac", stereo, 48_000)
    found = iron_analyze.run(tmp_path, input=tmp_path / "noise.flac")
    assert found.agrees
    assert found.steps == 79
    assert set(found.text) & {"A", "B"}


def test_an_image_gets_the_class_that_transformers_gives(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32], depths=[1], id2label=dict(enumerate("abcde"))
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32})
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 4), np.uint8))
    image.save(tmp_path / "noise.png")
    best = model(**processor(image.convert("RGB"), return_tensors="pt")).logits.argmax()
    found = iron_analyze.run(tmp_path, input=tmp_path / "noise.png")
    assert (found.text, found.agrees, found.npu_flops_share) == ("abcde"[best], True, 1)
    with pytest.raises(IronAnalyzeError, match="is not an image"):
        iron_analyze.run(tmp_path, input=tmp_path / "config.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 0}, "max_tokens cannot be 0"),
        ({"seed": 2**70}, "seed cannot be"),
        ({"prompt": " "}, "the prompt is empty"),
        ({"input": "absent.png"}, "no such file"),
        ({"device": "npu9"}, "unknown device"),
        ({"random_weights": True, "prompt": "w1"}, "makes up its own input"),
    ],
)
def test_bad_options_are_refused(chat_folder, options, message):
    with pytest.raises(IronAnalyzeError, match=message):
        iron_analyze.run(chat_folder, **options)


def test_pickled_weights_are_not_loaded(llama, chat_folder):
    (chat_folder / "model.safetensors").unlink()
    torch.save(llama.state_dict(), chat_folder / "pytorch_model.bin")
    done = command(chat_folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert "pickled ones are never loaded" in " ".join(done.stderr.split())


def test_weights_too_large_are_refused_before_they_are_read(monkeypatch, chat_folder):
    (chat_folder / "model.safetensors").write_text("not weights")
    with pytest.raises(IronAnalyzeError, match="cannot load the weights"):
        iron_analyze.run(chat_folder)
    monkeypatch.setattr(loading.psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(IronAnalyzeError, match=r"needs .* of memory"):
        iron_analyze.run(chat_folder)


def test_a_single_score_is_checked_though_its_cosine_is_always_one(monkeypatch, llama, chat_folder):
    llama.config.num_labels = 1
    transformers.LlamaForSequenceClassification(llama.config).save_pretrained(chat_folder)
    right = iron_analyze.run(chat_folder, prompt="w1")
    call = Launcher.__call__

    def faulty(launcher, *given, **named):
        return call(launcher, *given, **named) * (1.2 if launcher.kernel.kind == "linear" else 1)

    monkeypatch.setattr(Launcher, "__call__", faulty)
    wrong = iron_analyze.run(chat_folder, prompt="w1")
    assert float(right.text) != float(wrong.text)
    assert (right.agrees, wrong.agrees, wrong.cosine) == (True, False, pytest.approx(1))


@pytest.mark.parametrize(
    ("path", "layer"),
    [
        ("model.layers.0.mlp.act_fn", torch.nn.Tanh()),
        ("lm_head", torch.nn.Linear(64, 64, bias=True)),
        ("lm_head", torch.nn.Linear(64, 5, bias=False)),
        ("lm_head", torch.nn.Linear(64, 64, bias=False, device="meta")),
    ],
)
def test_a_model_that_its_config_does_not_describe_is_refused(llama, path, layer):
    llama.set_submodule(path, layer)
    with pytest.raises(IronAnalyzeError, match=path):
        iron_analyze.convert(llama)


def test_weights_that_only_the_config_ties_stay_apart(llama, chat_folder):
    llama.config.tie_word_embeddings = True
    llama.config.save_pretrained(chat_folder)
    tokens = torch.tensor([[5, 9, 33]])
    found, wanted = iron_analyze.convert(chat_folder)(tokens).logits, llama(tokens).logits
    assert (found - wanted).norm() / wanted.norm() < 0.02


def test_a_converted_model_generates_in_inference_mode(llama):
    with torch.inference_mode():
        tokens = torch.tensor([[5, 9, 33, 12, 7]])
        models = iron_analyze.convert(llama), llama
        assert torch.equal(*(model.generate(tokens, max_new_tokens=2) for model in models))


def test_a_fault_that_the_cosine_misses_is_found(monkeypatch, chat_folder):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = transformers.PhiConfig(vocab_size=64, num_hidden_layers=1, **sizes)
    model = transformers.PhiForCausalLM(config)
    model.lm_head.weight.data.normal_()
    model.lm_head.bias.data.fill_(-1000)
    model.save_pretrained(chat_folder)
    assert iron_analyze.run(chat_folder, prompt="w1", max_tokens=1).agrees
    call = Launcher.__call__

    def faulty(launcher, *given, **named):
        return call(launcher, *given, **named) * (1.5 if "norm" in launcher.kernel.kind else 1)

    monkeypatch.setattr(Launcher, "__call__", faulty)
    wrong = iron_analyze.run(chat_folder, prompt="w1", max_tokens=1)
    assert wrong.cosine > 0.999
    assert (wrong.agrees, wrong.divergence.path) == (False, "model.layers.0.input_layernorm")


@pytest.mark.parametrize(("seconds", "notes"), [(1, ""), (2.5, "only the first 1 s of 2.5 s")])
def test_a_sound_that_is_cut_short_is_noted(chat_folder, capsys, seconds, notes):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=64,
        d_model=32,
        max_source_positions=50,
        begin_suppress_tokens=None,
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(chat_folder)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained(chat_folder)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, int(16_000 * seconds))
    soundfile.write(chat_folder / "noise.wav", noise, 16_000)
    found = iron_analyze.run(chat_folder, input=chat_folder / "noise.wav", max_tokens=1)
    assert bool(found.notes) == bool(notes)
    assert notes in printed(found, capsys)


def test_the_context_bounds_the_prompt_and_the_text(chat_folder):
    config = transformers.GPT2Config(vocab_size=64, n_positions=6, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(chat_folder)
    found = iron_analyze.run(chat_folder, prompt="w1 w2 w3")
    assert (found.steps, found.notes) == (2, ("The text ends where the model's context is full.",))
    with pytest.raises(IronAnalyzeError, match="the prompt has 7 tokens, and the model takes 6"):
        iron_analyze.run(chat_folder, prompt="w1 w2 w3 w4 w5")


def test_weights_that_the_checkpoint_lacks_are_noted(llama, chat_folder):
    weights = {name: t for name, t in llama.state_dict().items() if name != "lm_head.weight"}
    llama.save_pretrained(chat_folder, state_dict=weights)
    (note,) = iron_analyze.run(chat_folder, prompt="w1", max_tokens=1).notes
    assert "lacks lm_head.weight" in note
    with pytest.warns(UserWarning, match=note):
        iron_analyze.convert(chat_folder)
