"""Terminal output that keeps users' text as text and reads without colour."""

import re
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

STYLES = {
    **dict.fromkeys(["supported", "native", "hardware"], "green"),
    **dict.fromkeys(["padded", "composed", "emulated"], "yellow"),
    **dict.fromkeys(["gaps", "missing"], "red"),
    **dict.fromkeys(["unknown", "unverified"], "magenta"),
    "host": "dim",
}
_WIDEST = 110


def plain(text: str) -> str:
    """Without control characters, which a config could use to drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


class Page:
    """Writes wrapped lines and aligned tables. Nothing is read as markup."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.width = max(min(console.width, _WIDEST), 60)

    def line(self, *parts: str | tuple[str, str]) -> None:
        """One line that is never broken, so that a command or a path can be copied from it."""
        styled = [(part, "") if isinstance(part, str) else part for part in parts]
        text = Text.assemble(*((plain(words), style) for words, style in styled))
        text.rstrip()
        self.console.print(text, soft_wrap=True)

    def paragraph(self, text: str, first: str = "", style: str = "") -> None:
        """`first` starts the first line, and the other lines are indented to match."""
        wrapper = textwrap.TextWrapper(self.width, first, " " * len(first), break_on_hyphens=False)
        for line in wrapper.wrap(plain(text)):
            self.line((line, style))

    def heading(self, text: str) -> None:
        self.line()
        self.paragraph(text, style="bold")

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], flexible: Sequence[int]
    ) -> None:
        """The `flexible` columns wrap to make the table fit. A row of one cell is a subheading."""
        full = [header, *(row for row in rows if len(row) > 1)]
        widths = [max(len(row[column]) for row in full) for column in range(len(header))]
        while sum(widths) + 2 * (len(widths) - 1) > self.width:
            widest = max(flexible, key=widths.__getitem__)
            if widths[widest] <= 8:
                break
            widths[widest] -= 1
        numeric = [
            all(re.fullmatch(r"[\d,]*", row[c]) for row in full[1:]) for c in range(len(header))
        ]
        for row in [header, *rows]:
            if len(row) == 1:
                self.paragraph(row[0], style="bold")
                continue
            cells = [
                textwrap.wrap(plain(cell), max(w, 1)) for cell, w in zip(row, widths, strict=True)
            ]
            for index in range(max(map(len, cells))):
                texts = [cell[index] if index < len(cell) else "" for cell in cells]
                self.line(
                    *(
                        (
                            (text.rjust(width) if right else text.ljust(width)) + "  ",
                            "bold" if row is header else STYLES.get(text, ""),
                        )
                        for text, width, right in zip(texts, widths, numeric, strict=True)
                    )
                )
