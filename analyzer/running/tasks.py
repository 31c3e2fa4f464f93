"""Has a converted model and its original do the same job, and gives both sets of results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import (
    BatchFeature,
    LogitsProcessor,
    LogitsProcessorList,
    PreTrainedModel,
    TextStreamer,
)

from iron_analyze.running.feeding import Feed

#: Beams would give logits for other tokens than the ones that are kept.
_ONE_PATH = {"num_beams": 1, "return_dict_in_generate": True, "output_logits": True}


@dataclass(frozen=True)
class Outcome:
    text: str
    #: A row for each step or position: logits, or the last hidden state of a model with no head.
    found: torch.Tensor
    wanted: torch.Tensor
    #: Gives any other model's rows, on the same tokens.
    repeat: Callable[[Any], torch.Tensor]
    embedding: list[float] | None = None


class _Streamer(TextStreamer):
    def __init__(self, tokenizer: Any, on_text: Callable[[str], None]) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.on_text = on_text

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self.on_text(text)


class _Follow(LogitsProcessor):
    """Makes a model choose the tokens that another chose."""

    def __init__(self, sequences: torch.Tensor) -> None:
        self.sequences = sequences

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        position = min(input_ids.shape[1], self.sequences.shape[1] - 1)
        return torch.full_like(scores, -torch.inf).scatter(1, self.sequences[:, [position]], 0)


def generate(
    model: Any, original: Any, feed: Feed, max_tokens: int, on_text: Callable[[str], None] | None
) -> Outcome:
    settings: dict[str, Any] = {**feed.inputs, **_ONE_PATH, "max_new_tokens": max_tokens}
    if feed.tokenizer is None:
        settings["min_new_tokens"] = max_tokens
    streamer = _Streamer(feed.tokenizer, on_text) if feed.tokenizer and on_text else None
    result = model.generate(**settings, streamer=streamer)
    sequences, found = result["sequences"], torch.cat(result["logits"])

    def follow(follower: Any) -> torch.Tensor:
        forced = LogitsProcessorList([_Follow(sequences)])
        given = settings | _inputs_for(follower, feed)
        again = follower.generate(**given, logits_processor=forced, do_sample=False)
        return torch.cat(again["logits"])

    new = sequences[0, -len(found) :].tolist()
    text = " ".join(map(str, new))
    if feed.tokenizer is not None:
        text = feed.tokenizer.decode(new, skip_special_tokens=True)
    elif on_text:
        on_text(text)
    return Outcome(text, found, follow(original), follow)


def call(model: PreTrainedModel, original: PreTrainedModel, feed: Feed) -> Outcome:
    (name, found), (_, wanted) = (main_result(each(**feed.inputs)) for each in (model, original))
    embedding = None
    if name != "logits":
        embedding = found.mean(0).tolist()
        start = ", ".join(f"{value:.3f}" for value in embedding[:4])
        text = f"the mean of {name}, {len(embedding)} values: {start}, ..."
    elif feed.tokenizer is not None and found.shape[1] == getattr(model.config, "vocab_size", 0):
        text = feed.tokenizer.decode(found.argmax(1))
    elif found.shape[1] == 1:
        text = "; ".join(f"{score:.4g}" for score in found.flatten().tolist())
    else:
        labels = model.config.id2label or {}
        text = "; ".join(labels.get(best, str(best)) for best in found.argmax(1).tolist())

    def repeat(other: Any) -> torch.Tensor:
        return main_result(other(**_inputs_for(other, feed)))[1]

    return Outcome(text, found, wanted, repeat, embedding)


def _inputs_for(model: PreTrainedModel, feed: Feed) -> dict[str, torch.Tensor]:
    """A converted model takes float32, and rounds it where an operator needs that."""
    dtype = model.dtype if type(next(model.parameters())) is torch.nn.Parameter else torch.float32
    return dict(BatchFeature(dict(feed.inputs)).to(dtype))


def main_result(output: Mapping[str, Any]) -> tuple[str, torch.Tensor]:
    """The name and the rows of a model's first result, preferring one that has a direction."""
    tensors = [item for item in output.items() if isinstance(item[1], torch.Tensor)]
    name, result = min(tensors, key=lambda item: item[1].numel() == 1)
    is_feature_map = result.dim() > 3 and result.shape[1] > 1
    result = torch.atleast_2d(result.movedim(1, -1) if is_feature_map else result)
    return name, result.flatten(0, -2).float()


def without_ruled_out(found: torch.Tensor, wanted: torch.Tensor) -> list[torch.Tensor]:
    """Some models rule tokens out with an infinite logit."""
    ruled_out = wanted.isinf() & (found == wanted)
    return [rows.masked_fill(ruled_out, 0).double() for rows in (found, wanted)]


def least_cosine(found: torch.Tensor, wanted: torch.Tensor) -> float:
    found, wanted = without_ruled_out(found, wanted)
    return float(torch.cosine_similarity(found, wanted, dim=1, eps=1e-30).nan_to_num(0).min())
