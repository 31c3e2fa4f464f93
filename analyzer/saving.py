"""Writes a result to the file that a user named."""

import os
import tempfile
from pathlib import Path

from iron_analyze.errors import IronAnalyzeError


def save(text: str, file: str | os.PathLike[str], option: str) -> None:
    """A failure leaves what was there as it was. `option` is the flag that named the file."""
    path = Path(os.path.expanduser(file))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")  # such as /dev/stdout
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as scratch:
            draft = Path(scratch, "draft")
            draft.write_text(text, encoding="utf-8")
            draft.replace(path.resolve())
    except OSError as error:
        raise IronAnalyzeError(
            f"{path} cannot be written: {error.strerror}", f"give {option} the name of a file"
        ) from error
