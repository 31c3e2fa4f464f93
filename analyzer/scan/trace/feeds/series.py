"""Time series, at the length of context that the config states."""

from collections.abc import Iterator

import torch

from iron_analyze.scan.trace.feeds.context import Context, Part, ones, signal

NAMES = ("past_values",)
DEFAULT_STEPS = 512


def parts(context: Context) -> Iterator[Part]:
    batch = context.batch
    steps = context.setting("", "context_length", default=DEFAULT_STEPS)
    steps += max(context.setting("", "lags_sequence", default=[0]))
    ahead = context.setting("", "prediction_length", default=1)
    channels = context.setting("", "num_input_channels", "input_size", default=1)
    features = context.setting("", "num_time_features", default=0)
    features += context.setting("", "num_dynamic_real_features", default=0)
    for series in [(channels,), ()]:
        arguments = {
            "past_values": signal(batch, steps, *series),
            "past_time_features": signal(batch, steps, features),
            **context.if_required(
                past_observed_mask=ones(batch, steps, *series),
                past_values_padding=torch.zeros((batch, steps), dtype=torch.long),
                freq=torch.zeros((batch, 1), dtype=torch.long),
            ),
        }
        if context.takes("future_time_features"):
            arguments["future_values"] = signal(batch, ahead, *series)
            arguments["future_time_features"] = signal(batch, ahead, features)
        if count := context.setting("", "num_static_categorical_features"):
            arguments["static_categorical_features"] = torch.zeros((batch, count), dtype=torch.long)
        if count := context.setting("", "num_static_real_features"):
            arguments["static_real_features"] = signal(batch, count)
        yield Part(f"{steps:,} time steps", arguments)
