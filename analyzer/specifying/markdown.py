"""Writes Markdown in which a model's names and values stay text, and shows it in a terminal."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from iron_analyze.report import wording
from iron_analyze.report.console import plain
from iron_analyze.scaffolding.rendering import render

_WIDTH = 80
_LONGEST_VALUE = 100
#: An underscore inside a word is safe, and names are full of those.
_SPECIAL = re.compile(r"[\\`*\[\]&|~]|<(?![ =]|\d+,)|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]")
_CODE_SPAN = re.compile(r"(?<![\\`])(`+)[^`].*?\1(?!`)")
#: At the start of a line, these would begin a list, a heading, a quote or a fence.
_BLOCK_START = re.compile(r" (?=[-+*#>=]|\d+[.)](?: |$)|```)")
_UNBREAKABLE = "\x00"


def render_markdown(name: str, **context: Any) -> str:
    helpers = (text, code, prose, paragraph, block, shell, table, value, shape)
    md = SimpleNamespace(**{helper.__name__: helper for helper in helpers})
    return render(f"spec/{name}.md.jinja", md=md, words=wording, **context).strip() + "\n"


def text(words: object) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(plain(str(words)).split()))


def code(words: object) -> str:
    content = " ".join(plain(str(words)).split())
    ticks = _ticks(content, least=1)
    space = " " * ("`" in content)
    return f"{ticks}{space}{content}{space}{ticks}" if content else ""


def prose(words: str) -> str:
    """Text whose only markup is code between backticks."""
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", words)
    escaped = (
        code(part) if index % 2 else re.sub(r"\S(.*\S)?", lambda m: text(m[0]), plain(part))
        for index, part in enumerate(parts)
    )
    return "".join(escaped)


def paragraph(markdown: str, first: str = "") -> str:
    """Wraps Markdown for reading as plain text. `first` is the marker of a list's item."""
    joined = " ".join(markdown.split())
    joined = _CODE_SPAN.sub(lambda span: span[0].replace(" ", _UNBREAKABLE), joined)
    wrapper = textwrap.TextWrapper(
        _WIDTH, first, " " * len(first), break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(_BLOCK_START.sub(_UNBREAKABLE, joined)).replace(_UNBREAKABLE, " ")


def block(lines: str | Iterable[str], language: str = "text") -> str:
    rows = lines.split("\n") if isinstance(lines, str) else lines
    content = "\n".join(plain(row.expandtabs(4)).rstrip() for row in rows)
    fence = _ticks(content, least=3)
    return f"{fence}{language}\n{content}\n{fence}"


def shell(command: str) -> str:
    """Continued with backslashes, so that it can be copied from a narrow terminal."""
    lines = [""]
    for word in map(shlex.quote, shlex.split(command)):
        follows_flag = lines[-1].rpartition(" ")[2].startswith("-") and not word.startswith("-")
        room = _WIDTH - 8 - 20 * word.startswith("-")
        if lines[-1] and len(lines[-1]) + len(word) > room and not follows_flag:
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += f" {word}" if lines[-1] else word
    return block(lines, "sh")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already. Columns that are empty in every row are left out."""
    cells = [[re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in cells)]
    widths = {i: min(max(3, *(len(row[i]) for row in [header, *cells])), 40) for i in kept}
    rule = ["-" * widths.get(index, 0) for index in range(len(header))]
    return "\n".join(
        f"| {' | '.join(row[index].ljust(widths[index]) for index in kept)} |"
        for row in [header, rule, *cells]
    )


def value(setting: Any) -> str:
    written = json.dumps(setting, ensure_ascii=False)
    return code(written if len(written) <= _LONGEST_VALUE else f"{written[:_LONGEST_VALUE]} ...")


def shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes)) or "scalar"


def _ticks(content: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", content)), default=0))
