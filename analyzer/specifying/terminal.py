"""Renders a spec's Markdown for a terminal, cutting nothing short."""

import textwrap
from collections.abc import Iterator
from typing import Any, ClassVar

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

_WIDEST = 120
_MARGIN = 2


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = str(self.text).rstrip().split("\n")
        code = "\n".join(_folded(line, options.max_width - _MARGIN) for line in lines)
        margin = (0, 0, 0, _MARGIN)
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=margin)


def _folded(line: str, width: int) -> str:
    """The rest of a long line is indented further, so that it cannot pass for a statement."""
    indent = line[: len(line) - len(line.lstrip())]
    rest = indent + ("# " if line.lstrip().startswith("#") else " " * 8)
    return textwrap.fill(
        line, max(width, 1), subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Any]:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Document(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "heading_open": _Heading,
        "fence": _Code,
        "table_open": _Table,
    }


def print_markdown(console: Console, markdown: str) -> None:
    console.print(_Document(markdown, hyperlinks=False), width=min(console.width, _WIDEST))
