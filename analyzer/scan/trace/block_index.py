"""A block's position in its stack, which notices when the model computes with it."""

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn

#: transformers' names for that position.
INDEX_NAMES = ("layer_idx", "layer_id", "layer_index")

#: Each attribute that holds a position: its module, its name and its value.
Holders = list[tuple[nn.Module, str, int]]


@dataclass
class Watch:
    #: What a model that loops over its stack adds, to find this round's entry in the cache.
    offset: int
    consulted: bool = False


class _WatchedIndex:
    """Not a subclass of `int`, which floats and tensors would read without a call to it."""

    def __init__(self, value: int, watch: Watch) -> None:
        self.value, self.watch = value, watch

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __index__(self) -> int:
        # Lists that it may index are part of what a block is compared by.
        return self.value

    def __add__(self, other: Any) -> Any:
        if type(other) is int and other in (0, self.watch.offset):
            return _WatchedIndex(self.value + other, self.watch)
        return self.consult() + other

    def consult(self) -> int:
        # The cache only uses it to find the block's own entry.
        if sys._getframe(2).f_globals.get("__name__") != "transformers.cache_utils":
            self.watch.consulted = True
        return self.value


def _forward(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(index: _WatchedIndex, *others: Any) -> Any:
        value = index.consult()
        return function(*others, value) if reflected else function(value, *others)

    return method


for _name in ("sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift", "rshift"):
    setattr(_WatchedIndex, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
    setattr(_WatchedIndex, f"__r{_name}__", _forward(getattr(operator, f"__{_name}__"), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"):
    setattr(_WatchedIndex, f"__{_name}__", _forward(getattr(operator, _name)))
for _function in (hash, bool, int, float, format, repr, divmod):
    setattr(_WatchedIndex, f"__{_function.__name__}__", _forward(_function))
setattr(_WatchedIndex, "__radd__", _forward(operator.add, True))  # noqa: B010


def holders_in(block: nn.Module) -> Holders:
    found = ((m, name, vars(m).get(name)) for m in block.modules() for name in INDEX_NAMES)
    return [(module, name, value) for module, name, value in found if type(value) is int]


@contextmanager
def watched(holders: Holders, offset: int) -> Iterator[Watch]:
    watch = Watch(offset)
    for module, name, value in holders:
        vars(module)[name] = _WatchedIndex(value, watch)
    try:
        yield watch
    finally:
        for module, name, value in holders:
            vars(module)[name] = value
