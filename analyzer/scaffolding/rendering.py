"""Renders the Jinja templates, with filters that keep a config's names as text."""

import functools
import keyword
import math
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

_LONGEST_NAME = 60
#: Windows refuses these as names of folders.
_DEVICE_NAMES = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


def render(template: str, /, **context: Any) -> str:
    """`template` is a path under `templates/`. A name that the context lacks is an error."""
    return _environment().get_template(template).render(context)


def evaluate(expression: str, sizes: Mapping[str, int]) -> int:
    """The value of arithmetic that a template also writes into a generated file."""
    return int(_compiled(expression)(sizes))


def comment(text: object) -> str:
    """One printable line that cannot end a comment or a docstring, nor run on to the next."""
    line = "".join(char if char.isprintable() else " " for char in str(text))
    line = line.replace("\\", "/").replace('"', "'")
    return " ".join(re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?\?)(?=/)", " ", line).split())


def wrap(text: object, first: str = "", rest: str | None = None, width: int = 88) -> str:
    """`comment(text)` as lines that start with `first`, and then with `rest`."""
    return textwrap.fill(
        comment(text),
        width,
        initial_indent=first,
        subsequent_indent=first if rest is None else rest,
        break_on_hyphens=False,
    )


def docstring(text: object, indent: int = 0) -> str:
    """On one line if it fits there. The template indents the first line."""
    margin, line = " " * indent, f'"""{comment(text)}"""'
    if len(margin + line) <= 88:
        return line
    return f'{wrap(text, margin + line[:3], margin).lstrip()}\n{margin}"""'


def identifier(text: str) -> str:
    """A snake_case name that serves in Python, in C++ and as a folder."""
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", text)
    name = "_".join(words).lower()[:_LONGEST_NAME].rstrip("_") or "operator"
    reserved = name[0].isdigit() or keyword.iskeyword(name) or _DEVICE_NAMES.fullmatch(name)
    return f"op_{name}" if reserved else name


def class_name(text: str) -> str:
    name = "".join(word.capitalize() for word in identifier(text).split("_"))
    return f"Op{name}" if keyword.iskeyword(name) else name


def python_literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, Mapping):
        pairs = (f"{python_literal(key)}: {python_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(python_literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(python_literal, value))}{',' * (len(value) == 1)})"
    if value is None or isinstance(value, str | int | float):
        return ascii(value)
    raise TypeError(f"a {type(value).__name__} has no literal")


def toml_literal(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str):
        return f'"{"".join(map(_toml_character, value))}"'
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_literal, value))}]"
    if isinstance(value, Mapping):
        pairs = (f"{_toml_key(key)} = {toml_literal(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    raise TypeError(f"a {type(value).__name__} has no TOML form")


def _toml_character(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else " "


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_literal(key)


@functools.cache
def _compiled(expression: str) -> Callable[..., Any]:
    return _environment().compile_expression(expression)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("iron_analyze.templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        comment=comment,
        wrap=wrap,
        docstring=docstring,
        identifier=identifier,
        class_name=class_name,
        py=python_literal,
        toml=toml_literal,
    )
    return environment
