"""The `iron-analyze` program."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from iron_analyze.cli import output
from iron_analyze.cli.check import check
from iron_analyze.cli.kernels import kernels
from iron_analyze.cli.run import run
from iron_analyze.cli.scaffold import scaffold
from iron_analyze.cli.spec import spec
from iron_analyze.cli.survey import survey
from iron_analyze.cli.test import test
from iron_analyze.collecting import ALLOCATIONS_BETWEEN_COLLECTIONS
from iron_analyze.errors import IronAnalyzeError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (check, spec, scaffold, test, survey, kernels, run):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"iron-analyze {version('iron-analyze')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find which layers of a Hugging Face model have AMD Ryzen AI NPU kernels."""


def main() -> None:
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        app(prog_name="iron-analyze")
    except IronAnalyzeError as error:
        output.print_error(error)
        status = output.COULD_NOT_RUN
    except SystemExit as stop:
        status = int(stop.code or 0)
    if "torch" in sys.modules:
        # Taking torch's objects apart one by one takes longer than the scan did.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
