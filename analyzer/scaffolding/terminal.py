"""What `scaffold` prints."""

from iron_analyze.report.console import Page
from iron_analyze.scaffolding.scaffold import Scaffold
from iron_analyze.scaffolding.tiled.files import MARKER


def print_scaffold(page: Page, result: Scaffold) -> None:
    if not result.operators:
        page.line("The model has no gaps, so nothing was written.")
        page.line("--layer writes an operator for any layer.")
        return
    for operator in result.operators:
        state = ("complete", "green") if operator.complete else ("kernel body to write", "yellow")
        page.line("Wrote ", (str(operator.folder), "bold"), f" for {operator.layer}: ", state)
        if operator.untied:
            page.paragraph(f"No test ties its reference to transformers: {operator.untied}", "  ")
    for gap, reason in result.skipped.items():
        page.paragraph(f"{gap}: {reason}", "Skipped ")
    page.heading("Next")
    if unfinished := [operator for operator in result.operators if not operator.complete]:
        page.paragraph(f'Follow the steps under "{MARKER}" Until then the tests fail.', "  ")
        for operator in unfinished:
            page.line(f"    {operator.folder / 'kernel.cc'}")
    page.line("  Run the tests, which need no NPU:")
    page.line("    ", (result.test_command, "bold"))
    page.line("  See the gaps that are left; an operator counts once its tests pass:")
    page.line("    ", (result.check_command, "bold"))
