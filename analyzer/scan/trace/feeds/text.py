"""Token ids, and what some models need beside them."""

from collections.abc import Iterator

import torch

from iron_analyze.scan.trace.feeds.context import Context, Part, configs, ones, signal
from iron_analyze.scan.trace.graph import Mark
from iron_analyze.scan.trace.tensor import TracedTensor

NAMES = ("input_ids", "decoder_input_ids", "qformer_input_ids", "task_inputs")
#: A question put to a Q-Former or a task put to a segmenter is short, whatever the prompt's length.
_INSTRUCTION_LENGTH = 32


def parts(context: Context) -> Iterator[Part]:
    length = context.seq_len
    if context.takes("shared_kv_states") and context.setting("", "backbone_hidden_size"):
        yield _draft_step(context)
    arguments = {
        "input_ids": _prompt(context),
        "decoder_input_ids": tokens(context, length),
        "qformer_input_ids": tokens(context, _INSTRUCTION_LENGTH),
        **context.if_required(attention_mask=ones(context.batch, length)),
    }
    if context.takes("task_inputs"):
        length = context.setting("text", "task_seq_len", default=_INSTRUCTION_LENGTH)
        arguments["task_inputs"] = tokens(context, length)
    if context.takes("bbox"):
        arguments["bbox"] = torch.zeros((context.batch, length, 4), dtype=torch.long)
    if context.takes("lang_ids") and context.setting("text", "languages"):
        arguments["lang_ids"] = torch.zeros(context.batch, dtype=torch.long)
    if context.takes("global_attention_mask"):
        arguments["global_attention_mask"] = _leading(context, 1).long()
    if context.takes("image_embeds_position_mask"):
        places = _leading(context, context.placeholders.get("vision", 0))
        arguments["image_embeds_position_mask"] = places
    if context.takes("audio_embed_sizes"):
        # It is a bound on a slice, so the prompt's length stands for all that there are.
        arguments["audio_embed_sizes"] = torch.full((context.batch,), length)
    description = f"{length:,} tokens"
    others = {"qformer_input_ids": f"an instruction of {_INSTRUCTION_LENGTH} tokens"}
    yield Part(description, arguments, others)
    yield Part(description, {**arguments, "attention_mask": ones(context.batch, length)}, others)
    # Models of speech may take a codec's codes along with each token, or in place of it.
    if channels := context.setting("decoder", "num_channels"):
        codes = ids((context.batch, length, channels))
        yield Part(description, {**arguments, "decoder_input_ids": codes})
    if books := context.setting("", "num_codebooks"):
        yield Part(description, {"input_ids": ids((context.batch, length, 1 + books))})


def _prompt(context: Context) -> torch.Tensor:
    prompt, start = tokens(context, context.seq_len), 0
    for modality, count in context.placeholders.items():
        word = "image" if modality == "vision" else modality
        if token := context.setting(modality, f"{word}_token_id", f"{word}_token_index"):
            prompt[:, start : start + count] = token
            start += count
    return prompt


def _leading(context: Context, count: int) -> torch.Tensor:
    """A mask of the first `count` positions."""
    return (torch.arange(context.seq_len) < count).expand(context.batch, -1)


def _draft_step(context: Context) -> Part:
    """A draft model reads the last state and the cache of the model that it drafts for."""
    config, batch = context.config.get_text_config(), context.batch
    cached = {}
    for kind in ("full_attention", "sliding_attention"):
        layer = config.per_layer_config[config.layer_types.index(kind)]
        shape = (batch, layer.num_key_value_heads, context.seq_len, layer.head_dim)
        cached[kind] = (signal(*shape), signal(*shape))
    state = signal(batch, 1, 2 * context.setting("", "backbone_hidden_size"))
    arguments = {"inputs_embeds": state, "shared_kv_states": cached}
    return Part(f"one step after {context.seq_len:,} tokens", arguments)


def tokens(context: Context, length: int) -> torch.Tensor:
    """Ordinary text: no padding, and no placeholder for an image or a sound."""
    special = {
        value
        for _, config in configs(context.config)
        for name, value in vars(config).items()
        if "token" in name and isinstance(value, int)
    }
    return ids((context.batch, length), min(set(range(3, 99)) - special))


def ids(shape: tuple[int, ...], value: int = 0) -> torch.Tensor:
    """Indices that stand for the user's: what they look up is an activation."""
    made = torch.full(shape, value)
    assert isinstance(made, TracedTensor)
    made.use.value.marks = Mark.TOKENS
    return made
