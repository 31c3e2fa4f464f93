"""Typed access to a config's quantisation settings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from iron_analyze.errors import IronAnalyzeError


@dataclass(frozen=True)
class Settings:
    """One object of the config. A value of the wrong kind raises an error that names its key."""

    location: str
    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def word(self, key: str, default: str = "") -> str:
        value = self.get(key, default)
        # In a config object these are members of enums.
        return str(getattr(value, "value", value)).lower()

    def bits(self, key: str, default: int) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 1 <= value <= 32:
            raise self._wrong(key, "a whole number from 1 to 32")
        return value

    def group_size(self, key: str, default: int) -> int | None:
        """None for -1, which makes each row one group."""
        value = self.get(key, default)
        if type(value) is not int or value == 0 or value < -1:
            raise self._wrong(key, "a positive whole number or -1")
        return None if value == -1 else value

    def block(self, key: str) -> tuple[int, int] | None:
        match self.get(key):
            case None:
                return None
            case [int(rows), int(columns)] if rows > 0 and columns > 0:
                return rows, columns
        raise self._wrong(key, "two positive whole numbers")

    def names(self, *keys: str) -> list[str]:
        """The module names under all of `keys`; lists of lists are flattened."""
        found: list[str] = []
        for key in keys:
            value = self.get(key, [])
            for member in value if isinstance(value, list | tuple) else [value]:
                found += member if isinstance(member, list | tuple) else [member]
            if not all(isinstance(name, str) for name in found):
                raise self._wrong(key, "a list of module names")
        return found

    def section(self, key: str) -> "Settings":
        value = self.get(key, {})
        if not isinstance(value, Mapping):
            raise self._wrong(key, "an object")
        return Settings(f"{self.location}{key}.", value)

    def over(self, defaults: "Settings") -> "Settings":
        """These settings, with `defaults` for the keys that they lack."""
        return Settings(self.location, {**defaults.values, **self.values})

    def _wrong(self, key: str, expected: str) -> IronAnalyzeError:
        found = json.dumps(self.values.get(key), default=str)[:40]
        return IronAnalyzeError(
            f"{self.location}{key} must be {expected}, but is {found}",
            "correct that key in the config",
        )
