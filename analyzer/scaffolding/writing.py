"""Writes operator folders: all of them or none, and never over a file unless told to."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from iron_analyze.errors import IronAnalyzeError

#: By folder and then by file, the text to write.
Folders = Mapping[str, Mapping[str, str]]


def write_folders(root: Path, folders: Folders, force: bool) -> None:
    """Files that `folders` does not name are left alone."""
    files = {
        root / folder / name: text
        for folder, texts in folders.items()
        for name, text in texts.items()
    }
    try:
        _refuse_obstacles(list(files), force)
        with ExitStack() as undo:
            _write(root, files, undo)
    except OSError as error:
        raise IronAnalyzeError(
            f"cannot write to {root}: {error.strerror}", "nothing was changed; choose another -o"
        ) from error


def _refuse_obstacles(paths: list[Path], force: bool) -> None:
    for path in paths:
        for parent in path.parents:
            if _is_taken(parent) and not parent.is_dir():
                raise IronAnalyzeError(f"{parent} is not a folder", "choose another -o")
        if path.is_dir():
            raise IronAnalyzeError(f"{path} is a folder", "move it, or choose another -o")
    if (taken := list(filter(_is_taken, paths))) and not force:
        others = f", and so do {len(taken) - 1} more of the files" if taken[1:] else ""
        raise IronAnalyzeError(
            f"{taken[0]} exists{others}; nothing was written",
            "choose another -o, or add --force to replace them and lose any edits to them",
        )


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _write(root: Path, files: Mapping[Path, str], undo: ExitStack) -> None:
    """Each change puts its own reversal on `undo`, which is emptied once all have been made."""
    for folder in dict.fromkeys(parent for path in files for parent in reversed(path.parents)):
        if not folder.is_dir():
            folder.mkdir()
            undo.callback(folder.rmdir)
    staging = Path(tempfile.mkdtemp(prefix=".scaffold-", dir=root))
    # Not on the way out of a failed reversal: the user's own files may still be in it.
    undo.push(lambda *_: _remove_if_only_new(staging))
    for number, text in enumerate(files.values()):
        (staging / f"{number}.new").write_text(text, encoding="utf-8", newline="\n")
    for number, path in enumerate(files):
        if _is_taken(path):
            undo.callback(path.replace(staging / f"{number}.old").replace, path)
        undo.callback((staging / f"{number}.new").replace(path).unlink)
    undo.pop_all()
    shutil.rmtree(staging)


def _remove_if_only_new(staging: Path) -> None:
    if not any(staging.glob("*.old")):
        shutil.rmtree(staging)
