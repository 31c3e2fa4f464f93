"""The `scaffold` command."""

from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output
from iron_analyze.errors import IronAnalyzeError


def scaffold(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A Hub id, a folder, a config file or a model type."),
    ],
    folder: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="Gets a folder per operator.")
    ],
    layer: Annotated[
        str | None,
        typer.Option(metavar="L", help="A gap's id from check, a module class or a module path."),
    ] = None,
    every_gap: Annotated[bool, typer.Option("--all", help="Every gap of the model.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace generated files that exist, edits and all.")
    ] = False,
    device: options.Device = "npu2",
    seq_len: options.SeqLen = None,
    batch: options.Batch = 1,
    image_size: options.ImageSize = None,
    audio_seconds: options.AudioSeconds = None,
    registries: options.Registries = None,
    operators: options.Operators = None,
    trust_remote_code: options.TrustRemoteCode = False,
    no_cache: options.NoCache = False,
) -> None:
    """Write the operator that would close a gap.

    Pointwise and row-wise layers come out complete. For others, the kernel's body is left.
    """
    if every_gap == (layer is not None):
        raise IronAnalyzeError(
            "give either --layer or --all", "`iron-analyze spec MODEL` lists the gaps"
        )
    from iron_analyze.scaffolding.terminal import print_scaffold

    result = iron_analyze.scaffold(
        model,
        folder,
        layer=layer,
        force=force,
        device=device,
        seq_len=seq_len,
        batch=batch,
        image_size=image_size,
        audio_seconds=audio_seconds,
        registries=registries,
        operators=operators,
        trust_remote_code=trust_remote_code,
        cache=not no_cache,
    )
    print_scaffold(output.page(), result)
