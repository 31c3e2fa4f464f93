"""Sound, as a waveform, a spectrogram or a codec's codes."""

from collections.abc import Iterator
from typing import Any

import torch

from iron_analyze.scan.trace.exceptions import MASK_MARKS_PADDING
from iron_analyze.scan.trace.feeds.context import Context, Part, ones, signal
from iron_analyze.scan.trace.feeds.text import ids

_SPECTROGRAMS = ("input_features", "audio_mel", "audio_input_features")
NAMES = (*_SPECTROGRAMS, "input_values", "audio_input_ids")
DEFAULT_SECONDS = 10
DEFAULT_SAMPLING_RATE = 16_000
#: Spectrogram frames per second, with the usual step of 10 ms.
_FRAME_RATE = 100
_USUAL_BINS = 80
_WIDTH_NAMES = (
    *("feature_projection_input_dim", "input_feat_size", "input_feat_per_channel", "input_dim"),
    *("num_mel_bins", "n_mel_bins", "n_mels", "feature_size", "input_size"),
)


def parts(context: Context) -> Iterator[Part]:
    for seconds in _durations(context):
        waveforms = list(_waveforms(context, seconds)) if context.takes("input_values") else [{}]
        name = context.takes(*_SPECTROGRAMS)
        spectrograms = list(_spectrograms(context, name, seconds)) if name else [{}]
        codes = list(_codes(context, seconds)) if context.takes("audio_input_ids") else [{}]
        for arguments in ({**w, **s, **c} for w in waveforms for s in spectrograms for c in codes):
            yield Part(f"{seconds:g} s of audio", arguments)


def _durations(context: Context) -> list[float]:
    if context.options.audio_seconds:
        return [context.options.audio_seconds]
    stated = context.processor("audio")
    window = stated.get("chunk_length") or stated.get("max_length_s") or DEFAULT_SECONDS
    # Whisper's encoder takes exactly two frames for each of its positions.
    frames = 2 * context.setting("audio", "max_source_positions", default=0)
    if context.setting("audio", "time_stride"):
        window = context.setting("audio", "max_length") / _FRAME_RATE
    return list(dict.fromkeys(filter(None, [window, frames / _FRAME_RATE])))


def _sampling_rate(context: Context) -> int:
    in_config = context.setting("audio", "sampling_rate", "sample_rate")
    in_processor = context.processor("audio").get("sampling_rate", DEFAULT_SAMPLING_RATE)
    return int(context.preprocessor.get("sampling_rate") or in_config or in_processor)


def _waveforms(context: Context, seconds: float) -> Iterator[dict[str, Any]]:
    batch, samples = context.batch, round(seconds * _sampling_rate(context))
    if context.setting("audio", "time_stride"):
        # The Audio Spectrogram Transformer calls its spectrogram `input_values`.
        bins = context.setting("audio", "num_mel_bins")
        yield {"input_values": signal(batch, round(seconds * _FRAME_RATE), bins)}
        return
    channels = context.setting("audio", "audio_channels", default=1)
    mask = context.if_required(padding_mask=ones(batch, samples))
    for shape in (batch, samples), (batch, channels, samples):
        yield {"input_values": signal(*shape), **mask}


def _spectrograms(context: Context, name: str, seconds: float) -> Iterator[dict[str, Any]]:
    batch, stated = context.batch, context.processor("audio")
    rate = stated.get("sampling_rate", DEFAULT_SAMPLING_RATE)
    hop = stated.get("hop_length") or stated.get("audio_samples_per_token") or rate / _FRAME_RATE
    # A feature size of 1 is that of a waveform.
    sizes = (stated.get(key) or 1 for key in ("num_mel_bins", "n_mels", "feature_size"))
    bins = next((size for size in sizes if size > 1), _USUAL_BINS)
    stacking = stated.get("num_frames_lfr") or stated.get("frame_stacking") or 1
    width = context.setting("audio", *_WIDTH_NAMES, default=bins)
    # Each entry is a width, and how many steps one frame of that width advances.
    is_stacked = width % bins == 0 and hop * _FRAME_RATE <= rate
    stride = stated.get("stride_lfr") or stacking
    widths = {width: width // bins if is_stacked else 1, bins * stacking: stride}
    widths |= {2 * bins * stacking: stacking} if stated.get("delta_win_length") else {}
    for width, stacked in widths.items():
        frames = max(round(seconds * rate / hop / stacked), 1)
        valid = torch.ones((batch, frames), dtype=torch.bool)
        samples = round(seconds * rate)
        beside = {
            "feature_attention_mask": valid.long(),
            "feature_lens": torch.tensor([frames] * batch),
            "chunk_sample_lengths": torch.tensor([samples] * batch),
            "audio_mel_mask": ~valid,
            "is_longer": torch.zeros((batch, 1), dtype=torch.bool),
            "input_features_mask": ~valid if context.outer_type in MASK_MARKS_PADDING else valid,
            **context.if_required(padding_mask=ones(batch, samples)),
        }
        shapes = [(batch, frames, width), (batch, width, frames), (batch, 1, frames, width)]
        if context.setting("audio", "max_source_positions"):
            shapes.insert(0, shapes.pop(1))
        for shape in shapes:
            yield {name: signal(*shape), **beside}


def _codes(context: Context, seconds: float) -> Iterator[dict[str, Any]]:
    books = context.setting("audio", "num_codebooks", "n_mel_bins", default=1)
    stated = context.processor("audio")
    rate = context.setting("audio", "frame_rate") or 1 / stated.get("audio_token_duration_s", 0.04)
    yield {"audio_input_ids": ids((context.batch, max(round(seconds * rate), 1), books))}
