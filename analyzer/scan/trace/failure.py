"""How a trace reports that it cannot go on."""

import re
import textwrap

from iron_analyze.scan.trace.graph import Node


class TraceError(Exception):
    """The model, or one part of it, cannot be traced. The message completes "because ..."."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        #: The calls that were made before it failed.
        self.nodes: list[Node] = []


def cause_of(error: BaseException) -> str:
    """One line that says what went wrong in a model's own code."""
    needed = re.findall(r"requires the (\w+) library", str(error))
    if needed and isinstance(error, ImportError):
        packages = " ".join(dict.fromkeys(name.replace("PIL", "pillow") for name in needed))
        return f"it needs `pip install {packages}`"
    message = textwrap.shorten(str(error), 160, placeholder=" ...")
    return message if isinstance(error, TraceError) else f"{type(error).__name__}: {message}"
