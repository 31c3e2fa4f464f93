"""Which inputs each result of a pool takes along one axis. A pool is one of these per axis."""

import functools
from dataclasses import dataclass

import numpy as np

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import ceil_div


@dataclass(frozen=True, eq=False)
class Windows:
    """Result i takes `counts[i]` inputs, `step` apart, from `firsts[i]`. All lie within `size`.

    They are compared by identity, so the functions that make them keep their results.
    """

    size: int
    #: Where each window would start if the padding were there.
    anchors: Array
    firsts: Array
    counts: Array
    #: What an average divides by.
    divisors: Array
    step: int = 1

    def __len__(self) -> int:
        return len(self.firsts)

    @functools.cached_property
    def taps(self) -> int:
        return max(int(self.counts.max()), 1)

    @property
    def ends(self) -> Array:
        return np.asarray(self.firsts + np.maximum(self.counts - 1, 0) * self.step + 1)

    @property
    def is_global(self) -> bool:
        return len(self) == 1 and self.counts[0] == self.size


@functools.lru_cache
def sliding(
    size: int,
    kernel: int = 1,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: int | None = None,
) -> Windows:
    """As in torch. With the defaults, the axis stays as it is."""
    span = (kernel - 1) * dilation + 1
    count = (size + 2 * padding - span + ceil_mode * (stride - 1)) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1
    if count < 1:
        raise ValueError(f"the kernel spans {span}, but the padded input has {size + 2 * padding}")
    anchors = np.arange(count) * stride - padding
    skipped = np.maximum(-(anchors // dilation), 0)
    counts = np.maximum(np.minimum(-((anchors - size) // dilation), kernel) - skipped, 0)
    divisors = np.minimum(size + padding - anchors, kernel) if count_include_pad else counts
    divisors = np.maximum(divisors, 1) if divisor is None else np.full(count, divisor)
    firsts = np.minimum(anchors + skipped * dilation, size - 1)
    return Windows(size, anchors, firsts, counts, divisors, dilation)


@functools.lru_cache
def adaptive(size: int, count: int) -> Windows:
    bounds = np.arange(count + 1) * size
    firsts = bounds[:-1] // count
    counts = -(-bounds[1:] // count) - firsts
    return Windows(size, firsts, firsts, counts, counts)


def twice(windows: Windows) -> Windows:
    """Over two such axes, end to end."""
    size, starts = windows.size, (windows.anchors, windows.firsts)
    anchors, firsts = (np.concatenate([each, each + size]) for each in starts)
    counts, divisors = np.tile(windows.counts, 2), np.tile(windows.divisors, 2)
    return Windows(2 * size, anchors, firsts, counts, divisors, windows.step)


@functools.lru_cache
def in_pieces(windows: Windows, span: int) -> tuple[Windows, Windows]:
    """Two pools that together make this one. The first has no window that spans over `span`."""
    taps = ceil_div(span, windows.step)
    pieces = ceil_div(windows.taps, taps)
    done = np.arange(pieces) * taps
    counts = np.clip(windows.counts[:, None] - done, 0, taps).ravel()
    firsts = np.minimum(windows.firsts[:, None] + done * windows.step, windows.size - 1).ravel()
    # Dividing by a power of two costs no accuracy, and keeps the sums in range.
    share = 1 << (taps - 1).bit_length()
    starts = np.arange(len(windows)) * pieces
    return (
        Windows(windows.size, firsts, firsts, counts, np.full(counts.size, share), windows.step),
        Windows(
            counts.size, starts, starts, np.full(starts.size, pieces), windows.divisors / share
        ),
    )
