"""A survey as the terminal shows it."""

from collections import Counter

from iron_analyze.report.console import Page
from iron_analyze.report.wording import plural
from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.ranking import Survey

_MODELS_LISTED = 40
_SETS_LISTED = 5
_VARIANTS_LISTED = 2


def print_survey(page: Page, survey: Survey, everything: bool) -> None:
    verdicts: Counter[str] = Counter(model.verdict for model in survey.models)
    scans = Counter(model.scan for model in survey.models)
    title = f"{plural(len(survey.models), 'model')} on {survey.device}"
    page.line((f"{title}, with transformers {survey.transformers}", "bold"))
    counts = "{supported} supported, {gaps} with gaps, {unknown} unknown".format_map(verdicts)
    page.line(f"Verdicts: {counts}")
    if survey.caution:
        page.paragraph(survey.caution, "Caution:  ")
    counts = f"{scans['trace']} traced, {scans['source']} read from source, {scans[None]} failed"
    page.line(f"Scans:    {counts}")
    page.line()
    if survey.gaps:
        rows = [
            [
                gap.kind,
                str(gap.blocks),
                str(gap.unlocks),
                ", ".join([v for v in gap.variants if v != gap.kind][:_VARIANTS_LISTED]),
            ]
            for gap in survey.gaps
        ]
        page.table(["Missing kernel", "Blocks", "Unlocks", "Commonest gaps"], rows, flexible=[3])
        page.paragraph("It blocks the models that need it, and unlocks those that need only it.")
    else:
        page.line("No kernel is known to be missing.")
    if survey.sets:
        page.line()
        rows = [[" + ".join(s.kinds), str(s.unlocks)] for s in survey.sets[:_SETS_LISTED]]
        page.table(["Built together", "Unlocks"], rows, flexible=[0])
    page.line()
    if everything or len(survey.models) <= _MODELS_LISTED:
        rows = [[m.name, m.verdict, _needs(m), m.similar or "-"] for m in survey.models]
        page.table(["Model", "Verdict", "Lacks", "Similar, supported"], rows, flexible=[0, 2, 3])
    else:
        page.line("Pass --all or --json for each model and the most similar supported one.")


def _needs(model: Entry) -> str:
    if model.error:
        return f"not traced: {model.error}"
    return ", ".join([*model.missing, *["(unknown parts)"] * bool(model.unknown_calls)]) or "-"
