import pytest

from iron_analyze.inputs import hub as hub_module
from iron_analyze.inputs.hub_address import HubAddress, parse_id, parse_url
from iron_analyze.inputs.resolve import from_config, resolve
from tests.inputs.samples import CUSTOM, LLAMA, refusal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://huggingface.co/org/name", ("org/name",)),
        ("huggingface.co/org/name/", ("org/name",)),
        ("https://hf.co/org/name?library=transformers#usage", ("org/name",)),
        ("https://huggingface.co/org/name/discussions/4", ("org/name",)),
        ("https://huggingface.co/org/name/tree/v2/a%20b", ("org/name", "v2", "a b")),
        ("https://huggingface.co/org/name/tree/refs%2Fpr%2F3", ("org/name", "refs/pr/3")),
        ("https://huggingface.co/org/name/tree/refs/pr/3/llm", ("org/name", "refs/pr/3", "llm")),
        ("https://huggingface.co/gpt2/blob/main/config.json", ("gpt2", "main", "", "config.json")),
        (
            "https://hf.co/a/b/resolve/v1/c/config.json?download=1",
            ("a/b", "v1", "c", "config.json"),
        ),
        ("hf://org/name@v2/llm", ("org/name", "v2", "llm")),
    ],
)
def test_urls(text, expected):
    assert parse_url(text) == HubAddress(*expected)


@pytest.mark.parametrize("text", ["org/name@v2/llm", "org/name/llm@v2", "org/name@v2/llm/"])
def test_revision_and_subfolder(hub, text):
    hub.publish("org/name", {"config.json": {"model_type": "bert"}})
    hub.publish("org/name", {"llm/config.json": LLAMA}, revision="v2")
    source = resolve(text)
    assert (source.name, source.config) == ("org/name@v2/llm", LLAMA)


def test_addresses_of_other_things_are_refused_without_a_request(hub):
    assert "not the page of a model" in refusal(resolve, "https://huggingface.co/datasets/a/b")
    assert "not the Hugging Face Hub" in refusal(parse_url, "https://example.invalid/a/b")
    assert parse_id("org/name/../../other") is None
    assert parse_id("meta-llama/Llama 3.2 1B") is None
    assert hub.requests == []


def test_only_small_files_that_exist_are_requested(hub):
    files = {
        "config.json": LLAMA,
        "preprocessor_config.json": {"size": 8},
        "model.safetensors": "w",
    }
    hub.publish("org/name", files)
    assert resolve(f"{hub.url}/org/name/blob/main/model.safetensors").preprocessor == {"size": 8}
    assert len(hub.requests) == 5
    assert not any("safetensors" in request for request in hub.requests)


def test_a_repeat_asks_nothing_until_refreshed_or_expired(hub, monkeypatch):
    hub.publish("org/name", {"config.json": LLAMA})
    first = resolve("org/name")
    hub.requests.clear()
    assert resolve("org/name") == first
    assert hub.requests == []
    assert resolve("org/name", refresh=True) == first
    assert len(hub.requests) == 1

    hub.publish("org/name", {"config.json": LLAMA | {"hidden_size": 32}})
    monkeypatch.setattr(hub_module, "LISTING_LIFETIME_SECONDS", 0)
    assert resolve("org/name").config["hidden_size"] == 32


def test_a_failure_is_not_remembered(hub):
    hub.publish("org/name", {"README.md": ""})
    assert "has no config.json" in refusal(resolve, "org/name")
    hub.publish("org/name", {"config.json": LLAMA})
    assert resolve("org/name").config == LLAMA


def test_a_mirror_without_listings_works(hub):
    hub.has_listing = False
    hub.publish("org/name", {"config.json": LLAMA, "preprocessor_config.json": {"size": 8}})
    assert resolve("org/name").preprocessor == {"size": 8}


def test_each_failure_has_its_own_message(hub, monkeypatch):
    hub.publish("org/gated", {"config.json": LLAMA})
    hub.gated.add("org/gated")
    assert "is gated" in refusal(resolve, "org/gated")
    assert "was not found on the Hub" in refusal(resolve, "org/absent")
    assert "has no revision v9" in refusal(resolve, "org/gated@v9")
    hub.status = 503
    assert "HTTP 503" in refusal(resolve, "org/name")
    hub.delay = 0.5
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.05)
    assert "Timeout" in refusal(resolve, "org/name")
    hub.stop()
    assert "cannot reach the Hub" in refusal(resolve, "org/name")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "offline mode is on" in refusal(resolve, "org/name")


def test_the_cache_serves_when_the_hub_is_down(hub):
    hub.publish("org/base", {"config.json": LLAMA})
    hub.publish("org/lora", {"adapter_config.json": {"base_model_name_or_path": "org/base"}})
    online = resolve("org/lora")
    hub.stop()
    assert resolve("org/lora", refresh=True) == online
    assert online.config == LLAMA


def test_a_gguf_repository_is_named_as_such(hub):
    hub.publish("org/name", {"name-Q4_K_M.gguf": "GGUF"})
    assert "GGUF" in refusal(resolve, "org/name")
    assert len(hub.requests) == 1


def test_an_oversized_file_is_not_downloaded(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "MAX_CONFIG_BYTES", 10)
    hub.publish("org/name", {"config.json": LLAMA})
    assert "too large" in refusal(resolve, "org/name")
    assert len(hub.requests) == 1


def test_custom_code_is_fetched_from_the_repository_that_auto_map_names(hub):
    auto_map = {head: f"org/code--{entry}" for head, entry in CUSTOM["auto_map"].items()}
    hub.publish("org/tuned", {"config.json": CUSTOM | {"auto_map": auto_map}})
    code = {"modeling_heron.py": "A = 1", "configuration_heron.py": "B = 2"}
    hub.publish("org/code", code | {"train.py": ""})
    source = resolve("org/tuned")
    assert source.custom_code == code
    assert (source.folder / "modeling_heron.py").is_file()
    assert from_config("heron", CUSTOM | {"_name_or_path": "org/code"}).custom_code == code


def test_old_ids_without_an_owner_are_looked_up(hub):
    hub.publish("bert-base-uncased", {"config.json": {"model_type": "bert"}})
    assert resolve("bert-base-uncased").config == {"model_type": "bert"}
