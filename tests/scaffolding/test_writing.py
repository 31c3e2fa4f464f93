"""Nothing is overwritten unasked, half-written or lost."""

import errno
import itertools
from pathlib import Path

import pytest

from iron_analyze import IronAnalyzeError
from iron_analyze.scaffolding.writing import write_folders

FOLDERS = {"a": {"op.py": "new", "kernel.cc": "new"}, "b": {"op.py": "new"}}


def contents(root):
    return {
        path.relative_to(root).as_posix(): path.is_file() and path.read_text()
        for path in root.rglob("*")
    }


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "kernel.cc").write_text("edited")
    (tmp_path / "a" / "notes.md").write_text("mine")
    return tmp_path


def test_one_existing_file_stops_everything(root):
    before = contents(root)
    with pytest.raises(IronAnalyzeError, match=r"(?s)kernel\.cc exists.*--force"):
        write_folders(root, FOLDERS, force=False)
    assert contents(root) == before


def test_force_replaces_only_generated_files(root):
    (root / "a" / "op.py").symlink_to("notes.md")
    write_folders(root, FOLDERS, force=True)
    generated = dict.fromkeys(["a/op.py", "a/kernel.cc", "b/op.py"], "new")
    assert contents(root) == {"a": False, "b": False, "a/notes.md": "mine", **generated}


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("method", "failing_call"), [*(("replace", n) for n in range(4)), ("write_text", 1)]
)
def test_a_failure_at_any_point_changes_nothing(root, monkeypatch, method, failing_call, fault):
    before, calls, real = contents(root), itertools.count(), getattr(Path, method)

    def failing(*arguments, **options):
        if next(calls) == failing_call:
            raise fault
        return real(*arguments, **options)

    monkeypatch.setattr(Path, method, failing)
    with pytest.raises(IronAnalyzeError if isinstance(fault, OSError) else KeyboardInterrupt):
        write_folders(root, FOLDERS, force=True)
    assert contents(root) == before


def test_files_and_folders_in_the_way_are_named(root):
    with pytest.raises(IronAnalyzeError, match=r"notes\.md is not a folder"):
        write_folders(root / "a" / "notes.md", FOLDERS, force=True)
    (root / "a" / "op.py").mkdir()
    with pytest.raises(IronAnalyzeError, match=r"op\.py is a folder"):
        write_folders(root, FOLDERS, force=True)
