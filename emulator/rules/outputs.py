"""Holds a design to what it says of its tensors, and finds output that nothing wrote."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.api.statements import Transfer
from iron_analyze.emulator.devices import WORD_BYTES
from iron_analyze.emulator.errors import DesignError

# What fresh memory holds: a signalling NaN both as one float and as two bfloat16.
POISON = 0xFFA5FFA5


class TensorRole(NamedTuple):
    name: str
    may_be_written: bool
    must_be_written: bool


class OutputCheck:
    def __init__(self, design: Design, roles: Sequence[TensorRole]) -> None:
        location = design.runtime.location
        if len(roles) != len(design.runtime.tensors):
            raise DesignError(
                "host-buffers",
                f"the design has {len(roles)} tensors ({', '.join(role.name for role in roles)}); "
                f"its sequence takes {len(design.runtime.tensors)}",
                location,
            )
        self._roles = roles
        self._drains: dict[int, list[Transfer]] = {}
        for drain in design.transfers:
            if not drain.handle.is_producer:
                self._drains.setdefault(drain.tensor.position, []).append(drain)
        for position, role in enumerate(roles):
            if role.must_be_written and position not in self._drains:
                raise DesignError("never-written", f"no drain writes {role.name!r}", location)
            if not role.may_be_written and position in self._drains:
                drain = self._drains[position][0]
                problem = f"{drain} writes {role.name!r}, which is marked In"
                raise DesignError("tensor", problem, drain.location, hint="mark it Out or InOut")
        self._written_in_full = {
            position
            for position, drains in self._drains.items()
            if sum(drain.nbytes for drain in drains) >= drains[0].tensor.type.nbytes
        }

    def refuse_poison(self, arrays: Sequence[NDArray[Any]]) -> None:
        for position, drains in self._drains.items():
            array = arrays[position]
            words = np.frombuffer(
                array.reshape(-1).view(np.uint8), np.uint32, array.nbytes // WORD_BYTES
            )
            if position in self._written_in_full and POISON not in words:
                continue
            for drain in drains:
                if count := np.count_nonzero(_drained_words(words, drain) == POISON):
                    raise DesignError(
                        "never-written",
                        f"{count * WORD_BYTES} of the {drain.nbytes} bytes that {drain} brings to "
                        f"{self._roles[position].name!r} come from memory that nothing wrote",
                        drain.location,
                        hint="a kernel must fill its whole output object, padding too, "
                        "and clear it before adding to it",
                    )


def _drained_words(words: NDArray[np.uint32], drain: Transfer) -> NDArray[np.uint32]:
    itemsize = drain.tensor.type.dtype.itemsize
    *sizes, run = drain.tap.sizes
    *strides, step = drain.tap.strides
    return np.lib.stride_tricks.as_strided(
        words[drain.tap.offset * itemsize // WORD_BYTES :],
        (*sizes, run * itemsize // WORD_BYTES),
        (*(stride * itemsize for stride in strides), step * WORD_BYTES),
    )
