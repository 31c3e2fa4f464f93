"""Formats generated Python as `ruff format` does with no settings."""

import subprocess

from ruff import find_ruff_bin

_TIDY_IMPORTS = ("check", "--select", "I,F401", "--fix-only")
#: The files of an operator folder import each other by these names.
_OWN_MODULES = 'lint.isort.known-first-party = ["design", "op", "reference"]'


def format_python(source: str) -> str:
    """Also sorts the imports and drops unused ones, so a template may list all it could need."""
    return _ruff(_ruff(source, *_TIDY_IMPORTS, "--config", _OWN_MODULES), "format")


def _ruff(source: str, *arguments: str) -> str:
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--quiet", "-"]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        raise SyntaxError(f"a template gave faulty Python: {done.stderr}")
    return done.stdout
