"""The emulator's errors, and the place in the user's file that each points to."""

import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

# By module, not by file: a dataclass's generated __init__ has no file, and if_ runs in contextlib.
_OWN_MODULES = ("iron_analyze.emulator.", "contextlib", "importlib")


class EmulatorError(Exception):
    """A failure that the user can act on: `message` is the cause and `hint` the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


def caller() -> Location:
    """The line outside the emulator that is running now."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class DesignError(EmulatorError, ValueError):
    """A design that mlir-aie would refuse, or that would go wrong on the device."""

    def __init__(
        self, rule: str, problem: str, location: Location | None = None, hint: str = ""
    ) -> None:
        self.rule = rule
        self.location = location or caller()
        super().__init__(f"{self.location}: [{rule}] {problem}", hint)
        self.args = (rule, problem, self.location, hint)


class NotModelledError(EmulatorError, NotImplementedError):
    """A part of mlir-aie that may well work on the device, but that the emulator lacks."""

    def __init__(self, feature: str, hint: str = "") -> None:
        super().__init__(f"{caller()}: the emulator does not model {feature}", hint)
        self.args = (feature, hint)


def check_limit(
    rule: str, what: str, found: int, limit: int, location: Location, hint: str = ""
) -> None:
    """Refuses `found` above `limit`. `what` is a clause with {} for the number found."""
    if found > limit:
        problem = f"{what.replace('{}', str(found))}; the limit is {limit}"
        raise DesignError(rule, problem, location, hint)


def refuse_options(owner: str, **options: object) -> None:
    """Refuses each of the options, none of which is modelled, that the user has set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotModelledError(f"{name}= of {owner}")
