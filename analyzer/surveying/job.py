"""The work that a survey hands to a worker process: the check of one model."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry import Kernel
from iron_analyze.report.report import build_report
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.scanning import scan
from iron_analyze.surveying.entry import Entry


@dataclass(frozen=True)
class Job:
    source: ModelSource
    options: ScanOptions
    kernels: Sequence[Kernel]
    device: str
    use_cache: bool

    def run(self) -> Entry:
        try:
            found = scan(self.source, self.options, self.use_cache)
            return Entry.of(build_report(self.source, found, self.kernels, self.device))
        except IronAnalyzeError as error:
            return self.failed(error.message)
        except Exception as error:
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 200, placeholder=" ...")
            return self.failed(f"a fault in iron-analyze: {cause}")

    def failed(self, cause: str) -> Entry:
        return Entry(self.source.name, str(self.source.config.get("model_type")), error=cause)
