"""The kernels of the registries, as the terminal shows them."""

from collections.abc import Sequence

from iron_analyze.registry import Kernel, Limit
from iron_analyze.registry.kernel import show
from iron_analyze.registry.kinds import KINDS
from iron_analyze.report.console import STYLES, Page


def print_kernels(page: Page, kernels: Sequence[Kernel], everything: bool) -> None:
    """A line for each kernel, or with `everything` its whole entry."""
    if not kernels:
        page.line("No kernels.")
    elif everything:
        for kernel in kernels:
            _print_entry(page, kernel)
    else:
        rows = [[k.id, k.formula, " ".join(k.devices), k.evidence] for k in kernels]
        distinct = [row for index, row in enumerate(rows) if row not in rows[:index]]
        page.table(["Kernel", "Computes", "Devices", "Evidence"], distinct, flexible=[1])
        page.line()
        page.line("Pass --all, or --kind KIND, for limits and sources.")


def _print_entry(page: Page, kernel: Kernel) -> None:
    where = f" ({kernel.kind}; {', '.join(kernel.devices)}; {', '.join(kernel.dtypes)}): "
    page.line((kernel.id, "bold"), where, (kernel.evidence, STYLES[kernel.evidence]))
    words = KINDS[kernel.kind].words
    fields = {
        "computes": kernel.formula,
        "made of": " + ".join(kernel.made_of),
        "supports": ", ".join(map(words, kernel.features)),
        "limits": "; ".join(f"{name} {_rule(limit)}" for name, limit in kernel.limits.items()),
        "note": kernel.note,
        "source": kernel.source,
    }
    for label, text in fields.items():
        page.paragraph(text, f"  {label + ':':10}")


def _rule(limit: Limit) -> str:
    parts = [
        limit.one_of and "is " + " or ".join(map(show, limit.one_of)),
        limit.same_as and f"equals {limit.same_as}",
        limit.multiple_of and f"a multiple of {limit.multiple_of}",
        limit.min is not None and f"at least {limit.min}",
        limit.max is not None and f"at most {limit.max}",
    ]
    return ", ".join(str(part) for part in parts if part) + (" (or padded)" if limit.pad else "")
