"""Loads a model's real weights, from safetensors files only."""

import json
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import PreTrainedModel

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.files import FolderFiles
from iron_analyze.inputs.hub import HubFiles
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.report.wording import size
from iron_analyze.running.execution import recurrent_layer_error
from iron_analyze.scan.result import Scan
from iron_analyze.scan.trace.choice import choose
from iron_analyze.scan.trace.failure import cause_of

#: float32 for the comparison, and bfloat16 packed for the operators with some padding.
BYTES_PER_PARAMETER = 7
#: The comparison runs transformers' plain definitions, and fetches no kernel.
PLAIN = {"attn_implementation": "eager", "experts_implementation": "eager"}
RANDOM_WEIGHTS_HINT = "pass --random-weights to run a small copy of the architecture"


def refuse_if_too_large(name: str, parameters: int, hint: str) -> None:
    needed, free = BYTES_PER_PARAMETER * parameters, psutil.virtual_memory().available
    if needed > free:
        raise IronAnalyzeError(f"{name} needs {size(needed)} of memory; {size(free)} is free", hint)


def refuse_if_recurrent(scan: Scan) -> None:
    for operation in scan.operations:
        if operation.kind == "recurrent":
            raise recurrent_layer_error(operation.path)


def load(source: ModelSource, parameters: int) -> tuple[PreTrainedModel, list[str]]:
    """The model in float32, and notes. What would stop it is found before weights are fetched."""
    if source.folder is None:
        raise IronAnalyzeError(f"{source.name} is a config with no weights", RANDOM_WEIGHTS_HINT)
    if source.is_adapted:
        raise IronAnalyzeError(
            f"{source.name} is an adapter", "merge it into its base model, and pass that folder"
        )
    if source.config.get("quantization_config") or source.config.get("quantization"):
        raise IronAnalyzeError(
            f"{source.name} is quantised, so transformers has no float32 model to compare with",
            f"pass the unquantised model, or {RANDOM_WEIGHTS_HINT}",
        )
    refuse_if_too_large(source.name, parameters, RANDOM_WEIGHTS_HINT)
    folder, choice = _weights_folder(source), choose(source)
    try:
        loaded: Any = choice.model_class.from_pretrained(
            folder,
            config=choice.config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **PLAIN,  # type: ignore[arg-type]
        )
    except Exception as error:
        raise IronAnalyzeError(
            f"cannot load the weights of {source.name}: {cause_of(error)}",
            "fetch its safetensors files again",
        ) from error
    model: PreTrainedModel = loaded[0]
    absent = sorted(loaded[1]["missing_keys"])
    if len(absent) > len(model.state_dict()) / 2:
        raise IronAnalyzeError(
            f"the weights of {source.name} are not those of its config: they lack {absent[0]}",
            "fetch the publisher's files again",
        )
    model.eval()
    if not absent:
        return model, []
    others = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
    return model, [f"The checkpoint lacks {absent[0]}{others}, so transformers made up values."]


def _weights_folder(source: ModelSource) -> Path:
    assert source.folder is not None
    fetch = HubFiles(source.address).fetch if source.address else FolderFiles(source.folder).find
    fetch("generation_config.json")
    if single := fetch("model.safetensors"):
        return single.parent
    if index := fetch("model.safetensors.index.json"):
        try:
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
        except (ValueError, LookupError, AttributeError) as error:
            raise IronAnalyzeError(f"{index} is damaged", "fetch it again") from error
        if all(map(fetch, sorted(shards))):
            return index.parent
    raise IronAnalyzeError(
        f"{source.name} has no complete set of safetensors weights; pickled ones are never loaded",
        f"save it again with `save_pretrained`, or {RANDOM_WEIGHTS_HINT}",
    )
