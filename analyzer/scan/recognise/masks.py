"""Reads the pattern of an attention mask from a sample of its rows."""

import math
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iron_analyze.scan.trace.graph import Origin, Use
from iron_analyze.scan.trace.indexing import flat_index
from iron_analyze.scan.trace.values import TooLargeError, sample

#: Added to a score, this leaves its key no weight.
HIDDEN = -9e3
_SAMPLED_ELEMENTS = 1 << 20


@dataclass
class Mask:
    """What is known so far about which keys a sample of the queries see."""

    queries: int
    keys: int
    #: Shared by the layers of a pass, which mostly read one mask.
    samples: dict[tuple[Any, ...], NDArray[Any]]
    bias: bool = False
    irregular: bool = False
    span: tuple[str, int] | None = None
    rows: NDArray[np.int64] = field(init=False)
    visible: NDArray[np.bool_] = field(init=False)

    def __post_init__(self) -> None:
        count = min(max(_SAMPLED_ELEMENTS // self.keys // 4, 2), 24, self.queries)
        chosen = random.Random(0).sample(range(self.queries), count)
        self.rows = np.array(sorted({*chosen, 0, self.queries - 1}), dtype=np.int64)
        self.visible = np.ones((len(self.rows), self.keys), dtype=bool)

    def add(self, term: Use, shape: tuple[int, ...]) -> None:
        """Takes in a tensor that is added to scores of `shape`."""
        if term.origin != Origin.KNOWN:
            self.bias = True
            self._add_hidden_inside(term)
        elif (values := self._sample(term, shape)) is not None:
            self.visible &= (values > HIDDEN).all(axis=0)
            self.irregular |= bool(((values > HIDDEN) != (values[0] > HIDDEN)).any())
            self.bias |= bool(values[values > HIDDEN].any())

    def keep(self, condition: Use, shape: tuple[int, ...], where: bool) -> None:
        """Takes in a selection that hides a score unless `condition` equals `where`."""
        if condition.origin != Origin.KNOWN:
            self.irregular = True
        elif (values := self._sample(condition, shape)) is not None:
            self.visible &= (values == where).all(axis=0)
            self.irregular |= bool((values != values[0]).any())

    def changes_nothing(self, factor: Use, shape: tuple[int, ...], neutral: bool) -> bool:
        """Whether a known tensor is `neutral` at every score that is visible."""
        values = self._sample(factor, shape) if factor.origin == Origin.KNOWN else None
        return values is not None and bool((values[:, self.visible] == neutral).all())

    def attributes(self) -> dict[str, Any]:
        # Queries are the last positions among the keys.
        position = self.rows[:, None] + self.keys - self.queries
        key = np.arange(self.keys)[None, :]
        causal = self.queries > 1 and not (self.visible & (key > position)).any()
        expected = key <= position if causal else np.ones_like(self.visible)
        span = self.span
        if not np.array_equal(self.visible, expected):
            span = self._visible_span(causal)
            self.irregular |= span is None
            # Models differ by one on whether a two-sided window counts the query itself.
            if span and self.span and span[0] == self.span[0] and self.span[1] - span[1] in (0, 1):
                span = self.span
        return {
            "causal": bool(causal),
            "window": span[1] if span and span[0] == "window" else None,
            "chunk": span[1] if span and span[0] == "chunk" else None,
            "bias": self.bias,
            "custom_mask": self.irregular,
        }

    def _visible_span(self, causal: bool) -> tuple[str, int] | None:
        """The window or the chunks that give exactly the sampled rows."""
        position = self.rows[:, None] + self.keys - self.queries
        key = np.arange(self.keys)[None, :]
        last, longest = int(self.visible[-1].sum()), int(self.visible.sum(axis=1).max())
        if not last:
            return None
        if self.queries == 1:
            # A trimmed cache hides where a chunk starts, so any run of the latest keys fits.
            return (self.span or ("window", last)) if self.visible[0, -last:].all() else None
        chunk = self.span[1] if self.span else longest
        patterns = {
            ("window", last - (not causal)): abs(position - key) < last,
            ("chunk", chunk): key // chunk == position // chunk,
        }
        allowed = key <= position if causal else True
        fitting = (
            s for s, near in patterns.items() if np.array_equal(self.visible, near & allowed)
        )
        return next(fitting, None)

    def _add_hidden_inside(self, term: Use) -> None:
        """A learnt bias often arrives with the mask already added to it."""
        node = term.node
        if node is None or node.output.layout.shape[-2:] != (self.queries, self.keys):
            return
        if node.name in ("add", "clone", "_to_copy"):
            for part in node.inputs:
                self.add(part, node.output.layout.shape)

    def _sample(self, use: Use, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """The sampled rows of the first and the last head."""
        self.span = self.span or use.value.span
        if (key := (use, shape, self.queries, self.keys)) in self.samples:
            return self.samples[key]
        varies = math.prod(use.shape[:-2]) > 1 or shape[-2:] != (self.queries, self.keys)
        heads = [0, math.prod(shape) // (self.queries * self.keys) - 1][: 1 + varies]
        rows = np.add.outer(np.array(heads) * self.queries, self.rows)
        positions = np.add.outer(rows * self.keys, np.arange(self.keys))
        try:
            values = sample(use, flat_index(shape, positions.ravel()))
        except TooLargeError:
            self.irregular = True
            return None
        return self.samples.setdefault(key, values.reshape(positions.shape))
