"""The `test` command."""

from pathlib import Path
from typing import Annotated

import typer

from iron_analyze.cli import options, output


def test(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="An operator folder, or a folder of them."),
    ],
    device: options.AttachedDevice = None,
    hardware: options.Hardware = False,
    keyword: Annotated[
        str | None, typer.Option("-k", metavar="TEXT", help="Select tests, as pytest's -k does.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="S", min=0, help="Stop a test after this many seconds.")
    ] = 300,
    as_json: options.Json = False,
) -> None:
    """Run operators' tests on the emulator, with no NPU.

    A full pass is recorded in the operator's folder, so that `check --operators` counts it.
    """
    from iron_analyze.scaffolding.proving import run_and_record

    passed, notes = run_and_record(folders, device, hardware, keyword, timeout, as_json)
    for note in notes:
        output.page(stderr=True).paragraph(note, "note: ")
    if not passed:
        raise typer.Exit(output.FOUND_GAPS)
