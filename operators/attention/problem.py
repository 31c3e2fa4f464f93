"""The sizes and the mask that a design is built for."""

from dataclasses import dataclass

from iron_analyze.operators.common.plan import round_up

#: Further than any query is from any key, and small enough for sums in int32.
FAR = 2**29


@dataclass(frozen=True)
class Mask:
    """A query sees `behind` keys before its position and `ahead` after it, within its chunk."""

    behind: int = FAR
    ahead: int = FAR
    chunk: int = 0

    @classmethod
    def of(cls, causal: bool, window: int | None, chunk: int | None) -> "Mask":
        # As in transformers, a causal window counts the query itself and a two-sided one does not.
        reach = FAR if window is None else min(window - causal, FAR)
        return cls(reach, 0 if causal else reach, min(chunk or 0, FAR))

    def span(self, first: int, last: int, keys: int) -> range:
        """The keys that the queries at positions `first` to `last` see between them."""
        start, stop = max(first - self.behind, 0), min(last + self.ahead + 1, keys)
        if self.chunk:
            start, stop = (
                max(start, first - first % self.chunk),
                min(stop, round_up(last + 1, self.chunk)),
            )
        return range(start, max(start, stop))


@dataclass(frozen=True)
class Problem:
    """One design serves any count of keys from `fewest_keys` to `most_keys`."""

    #: KV heads in the whole batch.
    groups: int
    group_heads: int
    queries: int
    fewest_keys: int
    most_keys: int
    #: The rows that each KV head takes up in memory.
    key_pitch: int
    head_dim: int
    value_dim: int
    mask: Mask
    capped: bool
    #: The heads with a bias of their own, after which it repeats; 0 for no bias.
    bias_heads: int
    header_words: int

    @property
    def bias_pitch(self) -> int:
        """DMA moves whole words."""
        return round_up(self.key_pitch, 2)

    def span(self, first: int, last: int) -> range:
        """The keys that queries `first` to `last` may see."""
        first, last = first + self.fewest_keys - self.queries, last + self.most_keys - self.queries
        return self.mask.span(first, last, self.most_keys)
