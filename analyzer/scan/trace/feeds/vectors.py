"""Inputs that another model or an environment provides: sequences of vectors."""

from collections.abc import Iterator

import torch

from iron_analyze.scan.trace.feeds.context import Context, Part, signal

DEFAULT_VECTORS = 64
#: Each such parameter, and the config fields that may give its width.
_WIDTHS = {
    "visual_feats": ("visual_feat_dim",),
    "visual_pos": ("visual_pos_dim",),
    "visual_embeds": ("visual_embedding_dim",),
    "query_embeds": ("hidden_size",),
    "states": ("state_dim",),
    "actions": ("act_dim",),
    "returns_to_go": (),
    "inputs": ("d_model",),
    "latents": ("latent_dim", "latent_size", "hidden_size"),
    "action_embeds": ("hidden_size",),
    "noise_embeds": ("hidden_size",),
}
NAMES = tuple(_WIDTHS)


def parts(context: Context) -> Iterator[Part]:
    batch, count = context.batch, DEFAULT_VECTORS
    widths = {name: context.setting("", *keys, default=1) for name, keys in _WIDTHS.items()}
    beside = {"timesteps": torch.zeros((batch, count), dtype=torch.long)}
    if context.takes("query_embeds"):
        width = context.setting("", "encoder_hidden_size")
        beside["encoder_hidden_states"] = signal(batch, count, width)
    description = f"{count} feature vectors"
    yield Part(description, {**{n: signal(batch, count, w) for n, w in widths.items()}, **beside})
    yield Part(description, {**{n: signal(batch, w, count) for n, w in widths.items()}, **beside})
