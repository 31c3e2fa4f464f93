"""The `test` command."""

from pathlib import Path
from typing import Annotated

import typer

from iron_analyze.cli import options, output
from iron_analyze.errors import IronAnalyzeError


def test(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="An operator folder, or a folder of them."),
    ],
    device: Annotated[
        str | None,
        typer.Option(metavar="npu1|npu2", help="Default: npu2, or the attached NPU on hardware."),
    ] = None,
    hardware: Annotated[
        bool, typer.Option("--hardware", help="Run on an NPU, through an installed mlir-aie.")
    ] = False,
    keyword: Annotated[
        str | None, typer.Option("-k", metavar="TEXT", help="Select tests, as pytest's -k does.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="S", min=0, help="Stop a test after this many seconds.")
    ] = 300,
    as_json: options.Json = False,
) -> None:
    """Run operators' tests on the emulator, with no NPU."""
    from iron_analyze.emulator.errors import EmulatorError
    from iron_analyze.emulator.testing.command import run_and_print

    try:
        passed = run_and_print(folders, device, hardware, keyword, timeout, as_json)
    except EmulatorError as error:
        raise IronAnalyzeError(error.message, error.hint) from None
    if not passed:
        raise typer.Exit(output.FOUND_GAPS)
