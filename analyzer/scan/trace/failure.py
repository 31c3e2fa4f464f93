"""How a trace reports that it cannot go on."""

import textwrap


class TraceError(Exception):
    """The model, or one part of it, cannot be traced. The message completes "because ..."."""


def cause_of(error: BaseException) -> str:
    """One line that says what went wrong in a model's own code."""
    message = textwrap.shorten(str(error), 200, placeholder=" ...")
    return message if isinstance(error, TraceError) else f"{type(error).__name__}: {message}"
