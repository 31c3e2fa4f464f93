"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output


def run(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A Hub id or a folder. With --random-weights, also a config.json or a model type.",
        ),
    ],
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The text to continue, answer or encode.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="An image or a sound.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="The most tokens to generate.")] = 16,
    random_weights: Annotated[
        bool,
        typer.Option(
            "--random-weights", help="Run a shrunken copy on random inputs, and fetch no weights."
        ),
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="For sampling and random weights.")] = 0,
    device: options.AttachedDevice = None,
    hardware: options.Hardware = False,
    operators: options.Operators = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Run a model on operators, and compare it with transformers.

    Exits with 0 if they agree, 1 if they diverge, and 2 for an error.
    """
    from iron_analyze.running.terminal import print_run

    with output.streamed_text() as (on_text, on_progress):
        result = iron_analyze.run(
            model,
            prompt=prompt,
            input=file,
            max_tokens=max_tokens,
            random_weights=random_weights,
            seed=seed,
            device=device,
            hardware=hardware,
            operators=operators,
            trust_remote_code=trust_remote_code,
            on_text=None if as_json else on_text,
            on_progress=on_progress,
        )
    if as_json:
        output.print_json(result.to_dict())
    else:
        print("\n")
        print_run(output.page(), result)
    if not result.agrees:
        raise typer.Exit(output.FOUND_GAPS)
