"""Makes up inputs for a model, from its signature, its config and its preprocessor's settings.

A signature does not give a tensor's layout, so each modality offers several, the likeliest first.
A wrong one fails at the model's first layer.
"""

import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.feeds import audio, images, series, text, vectors
from iron_analyze.scan.trace.feeds.context import Context, Part

__all__ = ["Context", "Feed", "feeds", "modalities_of"]

_MODALITIES = {"text": text, "vision": images, "audio": audio, "series": series, "vectors": vectors}
_MAX_ATTEMPTS = 24


@dataclass(frozen=True)
class Feed:
    """Arguments for one call, by modality."""

    parts: Mapping[str, Part]
    #: The modalities for which the size that the user asked for was given up.
    resized: tuple[str, ...] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: item for part in self.parts.values() for name, item in part.arguments.items()}


def feeds(
    function: Callable[..., Any], modalities: Collection[str], context: Context
) -> Iterator[Feed]:
    """Plausible arguments for `function`: at the sizes asked for, and then at the model's own."""
    context = replace(context, parameters=_parameters(function))
    yield from map(Feed, _combinations(modalities, context))
    options = {"vision": "image_size", "audio": "audio_seconds"}
    asked = [m for m, name in options.items() if m in modalities and getattr(context.options, name)]
    for count in range(1, len(asked) + 1):
        for resized in itertools.combinations(asked, count):
            unset: dict[str, Any] = {options[modality]: None for modality in resized}
            own = replace(context, options=replace(context.options, **unset))
            yield from (Feed(parts, resized) for parts in _combinations(modalities, own))


def modalities_of(function: Callable[..., Any], only_required: bool = False) -> list[str]:
    names = {name for name, required in _parameters(function).items() if required >= only_required}
    return [modality for modality, maker in _MODALITIES.items() if names & set(maker.NAMES)]


def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    parameters = inspect.signature(function).parameters
    return {name: parameter.default is parameter.empty for name, parameter in parameters.items()}


def _combinations(modalities: Collection[str], context: Context) -> Iterator[dict[str, Part]]:
    if not modalities:
        return
    # Text varies slowest, as its first form is nearly always right.
    try:
        choices = [[_taken(p, context) for p in _MODALITIES[m].parts(context)] for m in modalities]
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise TraceError(f"its input sizes cannot be read: {cause_of(error)}") from error
    for parts in itertools.islice(itertools.product(*choices), _MAX_ATTEMPTS):
        yield dict(zip(modalities, parts, strict=True))


def _taken(part: Part, context: Context) -> Part:
    arguments = {name: item for name, item in part.arguments.items() if context.takes(name)}
    return replace(part, arguments=arguments)
