"""The `survey` command."""

from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output
from iron_analyze.saving import save


def survey(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="Default: every model type of transformers."),
    ] = None,
    device: options.Device = "npu2",
    seq_len: options.SeqLen = None,
    batch: options.Batch = 1,
    image_size: options.ImageSize = None,
    audio_seconds: options.AudioSeconds = None,
    registries: options.Registries = None,
    operators: options.Operators = None,
    trust_remote_code: options.TrustRemoteCode = False,
    no_cache: options.NoCache = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Worker processes. Default: the cores, up to 4.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="Seconds allowed per model.")] = 120,
    as_json: options.Json = False,
    html: options.Html = None,
    everything: options.Everything = False,
) -> None:
    """Rank missing kernels by the models that they hold back.

    Exits with 0 if every model is supported, 1 if not, and 2 if none could be checked.
    """
    from iron_analyze.surveying.terminal import print_survey

    with output.progress_bar("Checking models") as progress:
        result = iron_analyze.survey(
            models or None,
            device=device,
            seq_len=seq_len,
            batch=batch,
            image_size=image_size,
            audio_seconds=audio_seconds,
            registries=registries,
            operators=operators,
            trust_remote_code=trust_remote_code,
            cache=not no_cache,
            jobs=jobs,
            timeout=timeout,
            progress=progress,
        )
    if html:
        save(result.to_html(), html, "--html")
    if as_json:
        output.print_json(result.to_dict())
    else:
        print_survey(output.page(), result, everything)
    if all(model.scan is None for model in result.models):
        raise iron_analyze.IronAnalyzeError(
            f"no model could be checked: {result.models[0].error}",
            "`iron-analyze check MODEL` gives the next step for each",
        )
    if any(model.verdict != "supported" for model in result.models):
        raise typer.Exit(output.FOUND_GAPS)
