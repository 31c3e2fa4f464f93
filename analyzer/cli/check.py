"""The `check` command."""

from typing import Annotated

import typer

import iron_analyze
from iron_analyze.cli import options, output
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.saving import save


def check(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="A Hub id, a folder, a config file or a model type."
        ),
    ],
    device: options.Device = "npu2",
    seq_len: options.SeqLen = None,
    batch: options.Batch = 1,
    image_size: options.ImageSize = None,
    audio_seconds: options.AudioSeconds = None,
    registries: options.Registries = None,
    operators: options.Operators = None,
    trust_remote_code: options.TrustRemoteCode = False,
    no_cache: options.NoCache = False,
    as_json: options.Json = False,
    html: options.Html = None,
    everything: options.Everything = False,
) -> None:
    """Tell which operations of a model have NPU kernels.

    Exits with 0 if nothing is missing, 1 for gaps or unknowns, and 2 for an error.
    """
    from iron_analyze.report.terminal import print_comparison, print_report

    reports: list[iron_analyze.Report] = []
    errors: set[str] = set()

    def show(report: iron_analyze.Report) -> None:
        if as_json:
            output.print_json(report.to_dict())
            return
        if report is not reports[0]:
            print()
        print_report(output.page(), report, everything)

    for model in models:
        try:
            report = iron_analyze.check(
                model,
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
        except IronAnalyzeError as error:
            # One bad model does not cost the others their reports; a bad option is told once.
            if error.message not in errors:
                output.print_error(error)
            errors.add(error.message)
            continue
        reports.append(report)
        if not html:
            show(report)
    if html and reports:
        from iron_analyze.pages import pages

        # The page comes first, because a reader such as `head` ends the process.
        save(pages.reports_page(reports), html, "--html")
        for report in reports:
            show(report)
    if len(reports) > 1 and not as_json:
        print_comparison(output.page(), reports)
    if errors:
        raise typer.Exit(output.COULD_NOT_RUN)
    if any(report.verdict != "supported" for report in reports):
        raise typer.Exit(output.FOUND_GAPS)
