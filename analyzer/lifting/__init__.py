"""From a layer's own source to a self-contained `reference.py`, and a test that ties the two."""

from iron_analyze.lifting.lifted import Lifted, lift

__all__ = ["Lifted", "lift"]
