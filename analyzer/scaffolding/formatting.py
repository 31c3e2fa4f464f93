"""Formats generated Python as `ruff format` does with no settings."""

import re
import subprocess

from ruff import find_ruff_bin  # type: ignore[import-untyped]

_TIDY_IMPORTS = ("check", "--select", "I,F401", "--fix-only")
#: The files of an operator folder import each other by these names.
_OWN_MODULES = ("design", "layout", "op", "reference")
_OWN_IMPORT = re.compile(rf"^(?=(import|from) ({'|'.join(_OWN_MODULES)})\b)", re.MULTILINE)


def format_python(source: str) -> str:
    """Also sorts the imports and drops unused ones, so a template may list all it could need."""
    setting = f"lint.isort.known-first-party = {list(_OWN_MODULES)}"
    tidy = _ruff(source, *_TIDY_IMPORTS, "--config", setting)
    # Where a linter sorts the folder's own modules would depend on where it is started.
    return _ruff(_OWN_IMPORT.sub("# isort: split\n", tidy, count=1), "format")


def _ruff(source: str, *arguments: str) -> str:
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--quiet", "-"]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise SyntaxError(f"a template gave faulty Python: {done.stderr}")
    return done.stdout
