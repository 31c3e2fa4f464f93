"""A run's comparison, as the terminal shows it."""

from iron_analyze.report import wording
from iron_analyze.report.console import Page
from iron_analyze.running.result import LEAST_COSINE, Divergence, Run

#: Rounding is blamed only within this factor of what it costs transformers, in 1 - cosine.
_ROUNDING_MARGIN = 10


def print_run(page: Page, run: Run) -> None:
    verdict = ("agrees with", "bold green") if run.agrees else ("diverges from", "bold red")
    where = f"an emulated {run.device}" if run.evidence == "emulated" else run.device
    page.line("Result:   ", verdict, f" transformers in float32, on {where}")
    if run.random_weights:
        size = wording.quantity(run.parameters)
        page.line(f"Model:    a shrunken copy, with {size} random parameters")
    steps = wording.plural(run.steps, "step")
    page.line(f"Cosine:   {run.cosine:.5f} at the lowest of {steps}; {LEAST_COSINE} is needed")
    page.line(f"Top-1:    the same at {wording.percent(run.top1_agreement)} of the steps")
    page.line(f"FLOPs:    {wording.percent(run.npu_flops_share)} on operators")
    if run.launches is not None and run.modelled_s is not None:
        time = wording.modelled_time(run.modelled_s)
        page.line(f"Launches: {run.launches:,}, in a modelled {time}")
    if run.divergence is not None:
        page.paragraph(_cause(run.divergence, run.cosine), "Cause:    ")
    if on_cpu := [each for each in run.operations if each.kernel is None]:
        page.line()
        rows = [[each.kind, each.path, f"{each.calls:,}", each.reason] for each in on_cpu]
        page.table(["On the CPU", "Where", "Calls", "Why"], rows, flexible=[1, 3])
    if run.notes:
        page.heading("Notes")
        for note in run.notes:
            page.paragraph(note, "- ")


def _cause(found: Divergence, cosine: float) -> str:
    place = f"{found.kind} at {found.path or 'the top'} ({found.kernel})"
    distance = f"{found.relative_error:.1%} from the CPU's result for the same inputs"
    if found.is_fault:
        return f"the first operation that diverges is {place}, {distance}"
    cause = "not found: no one operation is wrong"
    if found.bfloat16_cosine is not None:
        if 1 - cosine <= _ROUNDING_MARGIN * (1 - found.bfloat16_cosine):
            cause = "rounding that adds up, as no one operation is wrong"
        else:
            cause += ", and it is too far for rounding"
        cause += f" (transformers itself reaches {found.bfloat16_cosine:.5f} in bfloat16)"
    return f"{cause}; the farthest is {place}, {distance}"
