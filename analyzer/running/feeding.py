"""Turns a prompt, an image or a sound into a model's inputs, with the model's own processors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.trace.failure import cause_of
from iron_analyze.scan.trace.passes import context_length

DEFAULT_PROMPT = "The capital of France is"
#: By a model's main input, what the user must give.
_MEDIA = {"pixel_values": "an image", "input_features": "a sound", "input_values": "a sound"}


@dataclass(frozen=True)
class Feed:
    inputs: dict[str, Any]
    #: None with random weights, or for a model that reads and writes no text.
    tokenizer: Any = None
    notes: tuple[str, ...] = ()


def refuse_wrong_inputs(model_class: type, prompt: str | None, file: Path | None) -> None:
    medium = _MEDIA.get(model_class.main_input_name)  # type: ignore[attr-defined]
    if file is not None and not file.is_file():
        raise IronAnalyzeError(f"no such file: {file}", "give --input an image or a sound")
    if medium and (file is None or prompt is not None):
        raise IronAnalyzeError(f"this model takes {medium}, not text", "pass --input FILE alone")
    if prompt is not None and not prompt.strip():
        raise IronAnalyzeError("the prompt is empty", "give --prompt some text")


def real_feed(source: ModelSource, main_input: str, prompt: str | None, file: Path | None) -> Feed:
    if main_input == "pixel_values" and file:
        processor = _processor(transformers.AutoImageProcessor, source)
        has_text = "decoder" in source.config or "text_config" in source.config
        tokenizer = _processor(transformers.AutoTokenizer, source) if has_text else None
        return Feed(dict(processor(_image(file), return_tensors="pt")), tokenizer)
    if main_input in _MEDIA and file:
        extractor = _processor(transformers.AutoFeatureExtractor, source)
        rate = extractor.sampling_rate
        sound = _sound(file, rate)
        inputs = extractor(sound, sampling_rate=rate, return_tensors="pt")
        heard = getattr(extractor, "n_samples", len(sound))
        cut = f"The model heard only the first {heard / rate:g} s of {len(sound) / rate:.1f} s."
        tokenizer = _processor(transformers.AutoTokenizer, source)
        return Feed(dict(inputs), tokenizer, (cut,) if len(sound) > heard else ())
    text = DEFAULT_PROMPT if prompt is None else prompt
    tokenizer = _processor(transformers.AutoTokenizer, source)
    content: Any = text
    if file is not None:
        if "vision_config" not in source.config:
            raise IronAnalyzeError("this model takes only text", "leave out --input")
        content = [{"type": "image", "image": _image(file)}, {"type": "text", "text": text}]
    elif not tokenizer.chat_template:
        return Feed(dict(tokenizer(text, return_tensors="pt")), tokenizer)
    formatter = _processor(transformers.AutoProcessor, source) if file else tokenizer
    inputs = formatter.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    return Feed(dict(inputs), tokenizer)


def room_to_generate(model: transformers.PreTrainedModel, feed: Feed) -> int | None:
    """The most tokens that can follow the prompt. A prompt past the context is refused."""
    context = context_length(model)
    if context is None or "input_ids" not in feed.inputs:
        return None
    tokens: int = feed.inputs["input_ids"].shape[-1]
    if tokens > context:
        raise IronAnalyzeError(
            f"the prompt has {tokens:,} tokens, and the model takes {context:,}", "shorten it"
        )
    # The last token is never fed back.
    return context if model.config.is_encoder_decoder else context - tokens + 1


def _processor(auto_class: Any, source: ModelSource) -> Any:
    address = source.address
    place = {"revision": address.revision, "subfolder": address.subfolder} if address else {}
    try:
        return auto_class.from_pretrained(
            address.repo if address else source.folder,
            trust_remote_code=bool(source.custom_code),
            **place,
        )
    except Exception as error:
        raise IronAnalyzeError(
            f"cannot load the {auto_class.__name__[4:]} of {source.name}: {cause_of(error)}",
            "put its tokenizer and preprocessor files beside its config",
        ) from error


def _image(file: Path) -> Any:
    from transformers.image_utils import load_image

    try:
        return load_image(str(file.resolve()))
    except OSError as error:
        raise IronAnalyzeError(f"{file} is not an image", "pass a PNG or JPEG file") from error


def _sound(file: Path, rate: int) -> Any:
    import soundfile
    import soxr

    try:
        samples, recorded_at = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        hint = "pass a WAV, FLAC, Ogg or MP3 file"
        raise IronAnalyzeError(f"{file} is not a sound: {error.error_string}", hint) from error
    if not len(samples):
        raise IronAnalyzeError(f"{file} holds no samples", "pass a longer recording")
    return soxr.resample(samples.mean(axis=1), recorded_at, rate)
