import json
import math
import subprocess
import sys

import pytest

from iron_analyze.inputs.resolve import from_config, resolve
from tests.inputs.samples import CUSTOM, LLAMA, refusal


@pytest.mark.parametrize("text", ["qwen3_next", "Qwen3-Next", " qwen3_next\n"])
def test_a_type_needs_no_network(hub, text):
    assert resolve(text).config == {"model_type": "qwen3_next"}
    assert hub.requests == []


def test_a_mistyped_type_lists_the_nearest(hub):
    assert "did you mean mixtral" in refusal(resolve, "mixtrall")
    assert hub.requests == []


def test_a_folder_hides_a_type_only_if_it_holds_a_model(folder, monkeypatch):
    monkeypatch.chdir(folder({"bert/config.json": LLAMA, "t5/notes.txt": ""}))
    assert resolve("bert").config == LLAMA
    assert resolve("t5").config == {"model_type": "t5"}


def test_every_way_of_naming_a_folder(folder):
    path = folder({"config.json": LLAMA, "model.safetensors": b"\xff"}, name="mes modèles")
    for spelling in (
        path,
        f"{path}/",
        f'"{path}"',
        path / "config.json",
        path / "model.safetensors",
    ):
        source = resolve(spelling)
        assert (source.config, source.folder) == (LLAMA, path)


def test_a_mistyped_path_is_not_sent_to_the_hub(hub, folder):
    path = folder({"config.json": LLAMA})
    assert f"did you mean {path}?" in refusal(resolve, f"{path}l/config.json")
    for text in ("./absent", "absent.json", "~nobody-here/model", "C:\\models\\llama"):
        assert "no such file or folder" in refusal(resolve, text)
    assert hub.requests == []


@pytest.mark.parametrize("text", ["", "x" * 5000, "a\0b", "a b", "org/name@", "https://[", "a\nb"])
def test_nonsense_is_refused(text):
    refusal(resolve, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(folder, encoding):
    text = json.dumps(LLAMA, indent=2).replace("\n", "\r\n")
    assert resolve(folder({"config.json": text.encode(encoding)})).config == LLAMA


@pytest.mark.parametrize("infinity", ["Infinity", '{"__float__": "Infinity"}'])
def test_infinity(folder, infinity):
    text = f'{{"model_type": "mamba2", "time_step_limit": [0.0, {infinity}]}}'
    assert resolve(folder({"config.json": text})).config["time_step_limit"] == [0.0, math.inf]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"config.json": '{"model_type": "llama",\n}'}, "at line 2"),
        ({"config.json": ""}, "it is empty"),
        ({"config.json": "[]"}, "no JSON object"),
        ({"config.json": b'{"a": "\xe9"}'}, "not UTF-8"),
        ({"config.json": "[" * 100_000}, "nested too deeply"),
        ({"config.json": "version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"config.json": {"hidden_size": 8}}, "no model_type"),
        ({"config.json": {"model_type": ["llama"]}}, "model_type must be text"),
        ({"config.json": {"model_type": "llama9"}}, "--upgrade transformers"),
        ({"config.json": {"_class_name": "FluxTransformer2DModel"}}, "diffusers"),
        ({"config.json": {"pretrained_cfg": {}}}, "timm"),
        ({"model_index.json": {}, "text_encoder_2/config.json": {}}, "model/text_encoder_2"),
        ({"params.json": {"dim": 8, "n_layers": 2}}, "params.json"),
        ({"model-q4.gguf": "GGUF"}, "GGUF"),
        ({"checkpoint-9/config.json": LLAMA}, "model/checkpoint-9"),
        ({"adapter_config.json": {"peft_type": "LORA"}}, "names no base model"),
        ({"adapter_config.json": {"base_model_name_or_path": "."}}, "names no base model"),
        ({"config.json": CUSTOM}, "modeling_heron.py is missing"),
        ({"config.json": CUSTOM | {"auto_map": {"AutoModel": "../up.Model"}}}, "module.Class"),
        ({"config.json": CUSTOM, "modeling_heron.py": "#" * 2**21 + "\n"}, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(folder, files, expected):
    assert expected in refusal(resolve, folder(files))


def test_an_adapter_stands_for_its_base(folder):
    base = folder({"config.json": LLAMA}, name="base")
    adapter = {"peft_type": "LORA", "base_model_name_or_path": str(base)}
    source = resolve(folder({"adapter_config.json": adapter}))
    assert source.config == LLAMA
    assert "LoRA adapter" in source.notes[0]


def test_custom_code_of_a_shipped_type_is_ignored(folder):
    source = resolve(folder({"config.json": CUSTOM | LLAMA, "modeling_heron.py": "A = 1"}))
    assert source.custom_code == {}
    assert "custom code was ignored" in source.notes[0]


def test_relative_imports_are_followed_inside_the_folder_only(folder):
    folder({"outside.py": "SECRET = 1"}, name=".")
    code = {
        "modeling_heron.py": "from .layers.norm import N\nfrom . import (\n  rope,\n)\n"
        "from ..outside import SECRET\nfrom .absent import x\n",
        "configuration_heron.py": "",
        "layers/norm.py": "from ..modeling_heron import M\nfrom .util import u\n",
        "layers/util.py": "",
        "rope.py": "",
    }
    source = resolve(folder({"config.json": CUSTOM, "train.py": "", **code}))
    assert source.custom_code == code
    assert source.notes == ("The model's code refers to absent.py, which is missing.",)


def test_keys_that_choose_kernels_are_dropped_at_any_depth():
    kernels = {"_attn_implementation_internal": "org/kernel", "experts_implementation": "org/moe"}
    nested = {"text_config": LLAMA | kernels, "blocks": [{"attn_implementation": "sdpa"}]}
    source = from_config("m", {"model_type": "llava", "use_kernels": True, **nested})
    assert source.config == {"model_type": "llava", "text_config": LLAMA, "blocks": [{}]}
    assert len(source.notes) == 3


def test_preprocessor_files_are_merged(folder):
    processor = {
        "patch_size": 14,
        "image_processor": {"size": 448},
        "feature_extractor": {"hop": 1},
    }
    files = {"processor_config.json": processor, "preprocessor_config.json": {"size": 1, "crop": 2}}
    merged = resolve(folder({"config.json": LLAMA, **files})).preprocessor
    assert merged == {"patch_size": 14, "size": 448, "hop": 1, "crop": 2}


def test_settings_beside_the_config_count_as_quantisation(folder):
    source = resolve(folder({"config.json": LLAMA, "quantize_config.json": {"bits": 4}}))
    assert source.config["quantization_config"] == {"quant_method": "gptq", "bits": 4}


def test_nothing_heavy_is_imported(folder):
    program = (
        "import sys, iron_analyze.source, iron_analyze.inputs.quantization\n"
        "from iron_analyze.inputs.resolve import resolve\n"
        "resolve('llama'), resolve(sys.argv[1])\n"
        "print({'torch', 'transformers', 'huggingface_hub', 'libcst'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", program, folder({"config.json": LLAMA})]
    assert subprocess.check_output(command, text=True).strip() == "set()"
