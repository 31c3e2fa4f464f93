"""Keeps Python's garbage collector from slowing down work that frees almost nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

#: Importing torch and transformers allocates millions of objects.
ALLOCATIONS_BETWEEN_COLLECTIONS = 2_000_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
