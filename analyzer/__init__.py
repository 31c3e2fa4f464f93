"""Which layers of a Hugging Face model have AMD Ryzen AI NPU kernels.

>>> report = iron_analyze.check("mixtral", registries="iron")
>>> report.verdict, [gap.kind for gap in report.gaps]
('gaps', ['moe_experts', 'moe_router'])
"""

import importlib
from typing import TYPE_CHECKING, Any

from iron_analyze.errors import IronAnalyzeError

if TYPE_CHECKING:
    from iron_analyze.checking import check, kernels
    from iron_analyze.registry import Kernel
    from iron_analyze.report.findings import Finding
    from iron_analyze.report.gaps import Gap
    from iron_analyze.report.report import Report
    from iron_analyze.running.result import Run
    from iron_analyze.running.running import convert, run
    from iron_analyze.scaffolding.scaffold import Scaffold, scaffold
    from iron_analyze.specifying.document import GapList, Spec
    from iron_analyze.specifying.spec import spec
    from iron_analyze.surveying.ranking import Survey
    from iron_analyze.surveying.survey import survey

__all__ = [
    "Finding",
    "Gap",
    "GapList",
    "IronAnalyzeError",
    "Kernel",
    "Report",
    "Run",
    "Scaffold",
    "Spec",
    "Survey",
    "check",
    "convert",
    "kernels",
    "run",
    "scaffold",
    "spec",
    "survey",
]

# Imported on first use: pytest loads this package in every run, for the emulator's option.
_MODULES = {
    "check": "checking",
    "kernels": "checking",
    "Kernel": "registry",
    "Finding": "report.findings",
    "Gap": "report.gaps",
    "Report": "report.report",
    "convert": "running.running",
    "run": "running.running",
    "Run": "running.result",
    "scaffold": "scaffolding.scaffold",
    "Scaffold": "scaffolding.scaffold",
    "spec": "specifying.spec",
    "Spec": "specifying.document",
    "GapList": "specifying.document",
    "survey": "surveying.survey",
    "Survey": "surveying.ranking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
