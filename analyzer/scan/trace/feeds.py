"""Makes up inputs for a model, from its signature, its config and its preprocessor's settings."""

import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig

from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.trace.build import DTYPE
from iron_analyze.scan.trace.graph import Mark
from iron_analyze.scan.trace.recorder import activation

DEFAULT_IMAGE_SIZE = 224
DEFAULT_AUDIO_SECONDS = 10.0
_MAX_ATTEMPTS = 12


@dataclass(frozen=True)
class Feed:
    """Arguments for one call, and in words what they stand for."""

    arguments: Mapping[str, Any]
    description: str


@dataclass(frozen=True)
class Context:
    """What the makers of inputs may consult."""

    config: PreTrainedConfig
    preprocessor: Mapping[str, Any]
    options: ScanOptions
    seq_len: int
    parameters: Collection[str] = ()

    def setting(self, tower: str, *names: str, default: Any = None) -> Any:
        """The first of `names` set in the sub-config of `tower`, the config or any other."""
        configs = sorted(_configs(self.config), key=lambda named: tower not in named[0])
        found = (getattr(config, name, None) for _, config in configs for name in names)
        return next((value for value in found if value), default)


def feeds(
    function: Callable[..., Any], modalities: Collection[str], context: Context
) -> Iterator[Feed]:
    """Plausible arguments for `function`, the likeliest first."""
    parameters = inspect.signature(function).parameters
    context = Context(**{**vars(context), "parameters": parameters})
    choices = [
        list(maker(name, context))
        for name in parameters
        for modality, maker in [_MAKERS.get(name, ("", None))]
        if maker is not None and modality in modalities
    ]
    if not choices:
        return
    for parts in itertools.islice(itertools.product(*choices), _MAX_ATTEMPTS):
        arguments = {name: item for part in parts for name, item in part.arguments.items()}
        description = ", ".join(dict.fromkeys(part.description for part in parts))
        yield Feed({k: v for k, v in arguments.items() if k in parameters}, description)


def modalities_of(function: Callable[..., Any]) -> list[str]:
    names = inspect.signature(function).parameters
    return list(dict.fromkeys(_MAKERS[name][0] for name in names if name in _MAKERS))


def tokens(context: Context, length: int) -> torch.Tensor:
    """Ordinary text: no padding, and no placeholder for an image or a sound."""
    special = {
        value
        for _, config in _configs(context.config)
        for name, value in vars(config).items()
        if "token" in name and isinstance(value, int)
    }
    ids = torch.full((context.options.batch, length), min(set(range(3, 99)) - special))
    ids.use.value.marks = Mark.TOKENS  # type: ignore[attr-defined]
    return ids


def _configs(config: PreTrainedConfig, name: str = "") -> Iterator[tuple[str, PreTrainedConfig]]:
    yield name, config
    for key, value in vars(config).items():
        if isinstance(value, PreTrainedConfig):
            yield from _configs(value, f"{name}.{key}")


def _text(name: str, context: Context) -> Iterator[Feed]:
    description = f"{context.seq_len:,} tokens"
    yield Feed({name: tokens(context, context.seq_len)}, description)


def _image(name: str, context: Context) -> Iterator[Feed]:
    batch = context.options.batch
    channels = context.setting("vision", "num_channels", "in_channels", default=3)
    stated = context.setting("vision", "image_size", default=DEFAULT_IMAGE_SIZE)
    side = context.options.image_size or stated
    height, width = (side, side) if isinstance(side, int) else side[-2:]
    description = f"one {height}x{width} image"
    yield Feed({name: activation((batch, channels, height, width), DTYPE)}, description)


def _spectrogram(name: str, context: Context) -> Iterator[Feed]:
    bins = context.setting("audio", "num_mel_bins", default=80)
    positions = context.setting("audio", "max_source_positions")
    seconds = context.options.audio_seconds or (
        positions / 50 if positions else DEFAULT_AUDIO_SECONDS
    )
    shape = (context.options.batch, bins, round(seconds * 100))
    yield Feed({name: activation(shape, DTYPE)}, f"{seconds:g} s of audio")


_MAKERS: Mapping[str, tuple[str, Callable[[str, Context], Iterator[Feed]] | None]] = {
    "input_ids": ("text", _text),
    "decoder_input_ids": ("text", _text),
    "pixel_values": ("vision", _image),
    "input_features": ("audio", _spectrogram),
}
