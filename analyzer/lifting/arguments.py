"""Writes the arguments that a generated test gives a layer: the model's, with fewer tokens."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from iron_analyze.lifting.observing import uses_in
from iron_analyze.lifting.settings import is_plain
from iron_analyze.scaffolding.rendering import python_literal
from iron_analyze.scan.trace.graph import Mark, Origin, Use
from iron_analyze.scan.trace.indexing import flat_index
from iron_analyze.scan.trace.values import TooLargeError, sample

#: Odd, and unlike any size that a layer has.
TOKENS = 11
_LONGEST_LITERAL = 256
_LARGEST_READ = 1 << 16


def is_passed(name: str, item: Any) -> bool:
    """A run without a cache makes the same calls on the operands."""
    is_data = isinstance(item, Mapping) or is_plain(item) or bool(uses_in(item))
    return item is not None and is_data and ("cache" not in name or name == "use_cache")


def is_table_of_sizes(name: str, item: Any) -> bool:
    """Such as an image's grid of patches, which the other arguments must agree with."""
    if not isinstance(item, Use) or item.value.dtype not in (torch.int32, torch.int64):
        return False
    is_small = item.origin == Origin.KNOWN and item.layout.size <= _LONGEST_LITERAL
    return is_small and not name.endswith(("ids", "input", "mask"))


def argument_text(name: str, item: Any, lengths: Collection[int]) -> str:
    """Axes of tokens, which have one of `lengths`, are cut to `TOKENS`."""
    if not is_passed(name, item):
        return "None"
    if isinstance(item, Use):
        return _tensor(name, item, cut_shape(name, item, lengths))
    if isinstance(item, Mapping):
        pairs = [f"{python_literal(k)}: {argument_text(name, v, lengths)}" for k, v in item.items()]
        return f"{{{', '.join(pairs)}}}"
    if is_plain(item):
        return "False" if name == "use_cache" else python_literal(item)
    return f"({''.join(f'{argument_text(name, inner, lengths)}, ' for inner in item)})"


def cut_shape(name: str, use: Use, lengths: Collection[int]) -> tuple[int, ...]:
    """The last axis of activations is a width, even if it is as long as the prompt."""
    dtype, shape = use.value.dtype, list(use.shape)
    over_keys = any(word in name for word in ("mask", "bias", "alibi"))
    has_width = (dtype.is_floating_point or dtype.is_complex) and not over_keys
    # A packed mask holds running counts, one more than there are tokens.
    extra = dict.fromkeys(lengths, 0) | ({n + 1: 1 for n in lengths} if "mask" in name else {})
    axes = [axis for axis in range(len(shape) - has_width) if shape[axis] in extra]
    for axis in axes[:1] if has_width else axes[-2:]:
        shape[axis] = TOKENS + extra[shape[axis]]
    return tuple(shape)


def _tensor(name: str, use: Use, shape: tuple[int, ...]) -> str:
    dtype = use.value.dtype
    if use.value.marks & Mark.ANGLES and (angles := _random_angles(use, shape)):
        return angles
    if dtype.is_complex or (dtype.is_floating_point and "mask" not in name):
        return f"torch.randn({shape}{', dtype=torch.cfloat' * dtype.is_complex})"
    if name.endswith(("input", "input_ids")) and shape[-1:] == (TOKENS,):
        return f"torch.arange({TOKENS}).expand({shape})"
    values = _corner(use, shape)
    if values is None:
        return f"torch.zeros({shape}{f', dtype={dtype}' * (not dtype.is_floating_point)})"
    return _literal(values)


def _corner(use: Use, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """What a known tensor holds for the first tokens."""
    if use.origin != Origin.KNOWN or not 0 < math.prod(shape) <= _LARGEST_READ:
        return None
    try:
        return sample(use, flat_index(shape, np.arange(math.prod(shape)))).reshape(shape)
    except TooLargeError:
        return None


def _literal(values: NDArray[Any]) -> str:
    shape, first = values.shape, values.flat[0].item()
    if (values == first).all():
        return f"torch.full({shape}, {python_literal(first)})"
    if values.dtype.kind == "i" and (values == first + np.arange(shape[-1])).all():
        return f"torch.arange({first}, {first + shape[-1]}).expand({shape})"
    if len(shape) > 1:
        hidden = values.reshape(-1, *shape[-2:])[0, 0, -1].item()
        if (values == np.where(np.tri(*shape[-2:], dtype=np.bool_), first, hidden)).all():
            visible = f"torch.ones({shape}, dtype=torch.bool).tril()"
            return f"torch.where({visible}, {python_literal(first)}, {python_literal(hidden)})"
    if values.size <= _LONGEST_LITERAL:
        return f"torch.tensor({python_literal(values.tolist())})"
    return f"torch.full({shape}, {python_literal(first)})"


def _random_angles(table: Use, shape: tuple[int, ...]) -> str | None:
    """A table that, like `table`, gives each angle to both members of a pair."""
    if table.value.dtype.is_complex or not table.shape:
        return None
    size, width = table.layout.size, table.shape[-1]
    # Several rows, as one may repeat by chance.
    rows = sample(table, flat_index(table.shape, np.arange(max(size - 3 * width, 0), size)))
    for run in (n for n in range(width // 2, 0, -1) if width % (2 * n) == 0):
        if np.array_equal(*rows.reshape(-1, 2, run).swapaxes(0, 1)):
            return f"torch.randn({(*shape[:-1], width // run // 2, run)}).tile(2).flatten(-2)"
    return None
