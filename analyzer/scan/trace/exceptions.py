"""Everything that tracing knows about particular model types."""

from collections.abc import Mapping
from typing import Any

#: Values for types whose default config cannot be built or run. They are used only when the user
#: names a bare type, and the report then says so.
COMPLETIONS: Mapping[str, Mapping[str, Any]] = {
    "autoformer": {"prediction_length": 24},
    "bamba": {"attn_layer_indices": [9, 18, 27]},
    "blip-2": {"image_token_index": 50265},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "gemma3": {"vision_config": {"image_size": 896, "patch_size": 14}},
    "glm4v": {"text_config": {"partial_rotary_factor": 0.5}},
    "glm4v_text": {"partial_rotary_factor": 0.5},
    "granitemoehybrid": {"layer_types": ["mamba", "mamba", "mamba", "attention"] * 8},
    "informer": {"prediction_length": 24},
    "instructblip": {"image_token_index": 50265},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "time_series_transformer": {"prediction_length": 24},
    "xmod": {"default_language": "en_XX"},
}

#: These are given the whole text at each step, and drop the cached part themselves.
STEP_REPEATS_PROMPT = frozenset({"cpmant"})

#: Their audio tower's mask is true for padding, where all others' is true for sound.
MASK_MARKS_PADDING = frozenset({"gemma3n"})

#: Models that skip part of their work on a CPU, without an error.
WORK_LEFT_OUT = {"mra": "its attention is a CUDA kernel, and gives zeros where there is none"}
