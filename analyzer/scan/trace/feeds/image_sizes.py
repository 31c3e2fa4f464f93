"""The size of image that a model is traced at."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from iron_analyze.scan.trace.feeds.context import Context

DEFAULT_SIDE = 224
#: For towers that take any size and state none.
DEFAULT_FLEXIBLE_SIDE = 448
#: Past this, `shortest_edge` and `longest_edge` count pixels and are not a length.
_LONGEST_SIDE = 3000
#: As for `--image-size`.
_LARGEST_SIDE = 8192

Size = tuple[int, int]


def image_sizes(context: Context) -> list[Size]:
    """The size asked for, or else each one that is stated, the most specific source first."""
    if side := context.options.image_size:
        return [(side, side)]
    stated = [
        *_processor_sizes(context.preprocessor),
        context.setting("vision", "image_size", "img_size", "input_size", "crop_size"),
        *_processor_sizes(context.processor("vision")),
    ]
    return list(dict.fromkeys(filter(None, map(as_size, [*stated, DEFAULT_SIDE]))))


def patch_grid(context: Context, patch: int, multiple: int, budget: int | None = None) -> int:
    """Patches along the side of a square image, rounded as processors do.

    Without a size from the user, that is the largest square within `budget` patches.
    """
    side = context.options.image_size
    if side is None and budget:
        return max(min(math.isqrt(budget), _LARGEST_SIDE // patch) // multiple, 1) * multiple
    if side is None:
        stated = context.preprocessor
        limits = stated["size"] if isinstance(stated.get("size"), Mapping) else {}
        least = stated.get("min_pixels") or limits.get("shortest_edge") or 0
        most = stated.get("max_pixels") or limits.get("longest_edge") or 0
        side = min(max(DEFAULT_FLEXIBLE_SIDE, math.isqrt(least)), _LARGEST_SIDE)
        side = min(side, math.isqrt(most)) if most > _LONGEST_SIDE else side
    return max(round(side / (patch * multiple)), 1) * multiple


def as_size(stated: Any) -> Size | None:
    if isinstance(stated, Mapping):
        if "height" in stated:
            return as_size([stated["height"], stated.get("width")])
        edge = stated.get("shortest_edge") or stated.get("longest_edge") or stated.get("max_height")
        return as_size(edge) if isinstance(edge, int) and edge <= _LONGEST_SIDE else None
    sides = list(stated)[-2:] if isinstance(stated, list | tuple) else [stated] * 2
    if len(sides) == 2 and all(type(side) is int and side > 0 for side in sides):
        if max(sides) > _LARGEST_SIDE:
            raise ValueError(
                f"a side of {max(sides):,} pixels is past the limit of {_LARGEST_SIDE:,}"
            )
        return sides[0], sides[1]
    return None


def _processor_sizes(settings: Mapping[str, Any]) -> Iterator[Any]:
    """The last step of preprocessing decides the size: tiling, padding, cropping or resizing."""
    steps = (
        settings.get("max_image_size"),
        settings.get("pad_size"),
        settings.get("crop_size") if settings.get("do_center_crop", True) else None,
        settings.get("size"),
    )
    yield from [step for step in steps if as_size(step)][:1]
