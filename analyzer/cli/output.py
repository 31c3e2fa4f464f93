"""Results go to stdout; errors and progress go to stderr."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from iron_analyze.errors import IronAnalyzeError

if TYPE_CHECKING:
    from iron_analyze.report.console import Page

FOUND_GAPS = 1
COULD_NOT_RUN = 2


def page(stderr: bool = False) -> "Page":
    from rich.console import Console

    from iron_analyze.report.console import Page

    return Page(Console(stderr=stderr, highlight=False))


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the steps done and the steps in all."""
    from rich.progress import MofNCompleteColumn, Progress

    console = page(stderr=True).console
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def streamed_text() -> Iterator[tuple[Callable[[str], None], Callable[[int, int], None]]]:
    """Gives functions to print text and to show progress. The bar goes once there is text."""
    from iron_analyze.report.console import plain

    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with ExitStack() as bar:
        advance = bar.enter_context(progress_bar("Operations"))

        def write(text: str) -> None:
            bar.close()
            print("\n".join(map(plain, text.split("\n"))), end="", flush=True)

        yield write, advance


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


def print_error(error: IronAnalyzeError) -> None:
    sys.stdout.flush()
    errors = page(stderr=True)
    errors.line(("error: ", "bold red"), error.message)
    if error.hint:
        errors.line(("hint: ", "bold"), error.hint)
