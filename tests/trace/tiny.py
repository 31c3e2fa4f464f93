"""Small configs, and questions to ask of their scans."""

import json
from collections import Counter

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.traced import scan_by_tracing

WIDTHS = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
STACK = {**WIDTHS, "num_hidden_layers": 1}
TEXT = {**STACK, "num_key_value_heads": 2, "vocab_size": 256}
WHISPER_ENCODER = {
    "d_model": 64,
    "encoder_layers": 1,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 128,
}

LLAVA = {
    "model_type": "llava",
    "text_config": {"model_type": "llama", **TEXT},
    "vision_config": {
        "model_type": "clip_vision_model",
        **STACK,
        "image_size": 56,
        "patch_size": 14,
    },
}
QWEN2_VL = {
    "model_type": "qwen2_vl",
    "text_config": {
        **TEXT,
        "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]},
    },
    "vision_config": {"depth": 3, "embed_dim": 32, "num_heads": 2, "hidden_size": 64},
}
WHISPER = {
    "model_type": "whisper",
    **WHISPER_ENCODER,
    "decoder_layers": 1,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 128,
}


def scan(config, preprocessor=None, skip_repeats=True, **options):
    config = {"model_type": config} if isinstance(config, str) else config
    source = ModelSource("tiny", config, preprocessor or {})
    return scan_by_tracing(source, ScanOptions(**options), skip_repeats)


def towers(found):
    return {tower.name: tower.inputs for tower in found.towers}


def select(found, kind, tower=None, phase="prefill"):
    return [
        operation
        for operation in found.operations
        if (operation.kind, operation.phase) == (kind, phase) and tower in (None, operation.tower)
    ]


def unknown(found):
    return [operation for operation in found.operations if operation.placement == "unknown"]


def counted(found):
    """The operations, whatever their order."""
    counts = Counter()
    for operation in found.operations:
        counts[json.dumps(vars(operation) | {"count": 0}, default=vars)] += operation.count
    return counts
