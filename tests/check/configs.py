"""Configs with the sizes of well-known models. Keys left out are the config class's defaults."""

LLAMA_1B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
PHI_2 = {"model_type": "phi", "hidden_size": 2560, "partial_rotary_factor": 0.4}
MAMBA_2 = {"model_type": "mamba2", "hidden_size": 2560, "num_heads": 80, "n_groups": 1}
TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TINY_MIXTRAL = {**TINY_LLAMA, "model_type": "mixtral", "num_key_value_heads": 1}
