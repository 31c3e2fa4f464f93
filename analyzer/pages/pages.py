"""Renders the pages, in which all text is escaped."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from iron_analyze.pages import figures, roofline
from iron_analyze.report import wording
from iron_analyze.report.console import plain
from iron_analyze.report.gaps import TOKENS_PER_REQUEST
from iron_analyze.report.report import Report

if TYPE_CHECKING:
    from iron_analyze.surveying.ranking import Survey

#: So that a status can be read without its colour.
MARKS = {
    "native": "✓",
    "padded": "+",
    "composed": "≈",
    "missing": "✗",
    "unknown": "?",
    "host": "·",
}


def reports_page(reports: Sequence[Report]) -> str:
    return _render("reports", reports=reports, figures=figures, roofline=roofline.plot)


def survey_page(survey: "Survey") -> str:
    used = Counter(kind for model in survey.models for kind in model.kinds)
    ranking = sorted(survey.gaps, key=lambda gap: (-gap.unlocks, -gap.blocks))
    verdicts = Counter(model.verdict for model in survey.models)
    kinds = [kind for kind, _ in used.most_common()]
    return _render("survey", survey=survey, kinds=kinds, ranking=ranking, verdicts=verdicts)


def _render(name: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("iron_analyze.templates", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    style, script = (
        files("iron_analyze.templates").joinpath("pages", file).read_text(encoding="utf-8")
        for file in ("page.css", "page.js")
    )
    environment.globals.update(wording=wording, marks=MARKS, request_tokens=TOKENS_PER_REQUEST)
    return environment.get_template(f"{name}.html.jinja").render(
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
