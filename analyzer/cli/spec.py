"""The `spec` command."""

import sys
from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output
from iron_analyze.saving import save


def spec(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A Hub id, a folder, a config file or a model type."),
    ],
    layer: Annotated[
        str | None,
        typer.Option(metavar="L", help="A gap's id from check, a module class or a module path."),
    ] = None,
    file: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to this file.")
    ] = None,
    as_json: options.Json = False,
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
    """Specify the kernel for one layer, in Markdown.

    Without --layer, list the model's gaps.
    """
    from iron_analyze.specifying.spec import as_text

    document = iron_analyze.spec(
        model,
        layer,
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
    text = as_text(document, as_json)
    if file is not None:
        save(text, file, "-o")
        output.page(stderr=True).line(f"Wrote {file}")
    elif sys.stdout.isatty() and not as_json:
        from iron_analyze.specifying.terminal import print_markdown

        print_markdown(output.page().console, text)
    else:
        sys.stdout.write(text)
