"""DMA channels whose way through a tensor is too irregular for one nest of loops."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from iron_analyze.operators.common.streams import Flow, Loops, Stream


@dataclass(frozen=True)
class Route:
    """Streams to the same cores, one after the other on one channel. It is wired as one."""

    legs: tuple[Stream, ...]

    @property
    def cores(self) -> tuple[tuple[int, ...], ...]:
        return self.legs[0].cores

    @functools.cached_property
    def elements(self) -> int:
        return sum(leg.elements for leg in self.legs)

    def descriptors(self) -> Iterator[tuple[int, Loops]]:
        for leg in self.legs:
            yield from leg.descriptors()


class RoutedFlow(Flow):
    """A flow with a route for each stream."""

    @classmethod
    def of(cls, tile: int, channels: Iterable[Sequence[Stream]]) -> "RoutedFlow":
        return cls(tile, tuple(cast(Stream, Route(tuple(legs))) for legs in channels))

    @functools.cached_property
    def legs(self) -> Flow:
        """As if each had a channel to itself."""
        routes = cast(tuple[Route, ...], self.streams)
        return Flow(self.tile, tuple(leg for route in routes for leg in route.legs))

    @property
    def start(self) -> int:
        return 0

    @functools.cached_property
    def size(self) -> int:
        return self.legs.size


def repeated(leg: Stream, count: int, stride: int) -> Stream:
    return leg if count == 1 else leg._replace(loops=((count, stride), *leg.loops))


def joined(legs: Sequence[Stream]) -> list[Stream]:
    """With each run of like legs at equal distances made into one."""
    runs: list[tuple[Stream, int, int]] = []
    for leg in legs:
        if runs:
            first, count, stride = runs[-1]
            distance = leg.offset - first.offset - (count - 1) * stride
            if leg.loops == first.loops and distance > 0 and stride in (0, distance):
                runs[-1] = (first, count + 1, distance)
                continue
        runs.append((leg, 1, 0))
    return [repeated(*run) for run in runs]
