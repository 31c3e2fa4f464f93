"""The state that outlives a kernel call: modes, statics and counters."""

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.toolchain.compiled import Entry, Image
from iron_analyze.emulator.toolchain.cycles import Counters

_MODE_WORDS = 5  # iron::modes in rounding.hpp
_WHOLE_FIELDS = 6  # the leading fields of Counters, which are integers


class Core:
    """One compute tile. It starts with floor rounding, no saturation and initial statics."""

    def __init__(self) -> None:
        self.modes = np.zeros(_MODE_WORDS, np.uint32)
        self._states: dict[Image, NDArray[np.int64]] = {}

    def state(self, image: Image) -> NDArray[np.int64]:
        if image not in self._states:
            self._states[image] = np.zeros(image.state_words, np.int64)
        return self._states[image]

    def reset(self) -> None:
        self.modes.fill(0)
        for words in self._states.values():
            words.fill(0)

    def block_runs(self, entry: Entry) -> NDArray[np.int64]:
        """How often each of the entry's blocks has run."""
        return self.state(entry.image)[entry.counters.start : entry.counters.stop]

    def counters(self) -> Counters:
        """The sum over every call since the last reset."""
        parts = [
            state[image.first_counter :].dot(image.weights) for image, state in self._states.items()
        ]
        if not parts:
            return Counters()
        totals = sum(parts[1:], parts[0]).tolist()
        return Counters(*map(int, totals[:_WHOLE_FIELDS]), *totals[_WHOLE_FIELDS:])
