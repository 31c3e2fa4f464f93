"""Finds the keys of a config that a piece of source reads."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from iron_analyze.specifying.facts import Setting
from iron_analyze.specifying.target import Target

_READ = re.compile(r"""config(?:\.|, ["'])([a-z]\w*)(?![\w(])""")


def keys_read(code: str) -> list[str]:
    """As `config.key`, or through `getattr`."""
    return list(dict.fromkeys(_READ.findall(code)))


def is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return value is None or isinstance(value, str | int | float)


def setting(target: Target, path: Sequence[str], value: Any) -> Setting:
    stated: Any = target.source.config
    for key in path[:-1]:
        stated = stated.get(key) or {}
    # Some configs keep the keys of their text tower at the top.
    if path[-1] not in stated and target.source.config.get(path[-1], ...) == value:
        return Setting(path[-1], as_json(value), True)
    return Setting(".".join(path), as_json(value), path[-1] in stated)


def as_json(value: Any) -> Any:
    """JSON has no infinity, so that becomes a word."""
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
