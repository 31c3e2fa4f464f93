"""The answer to "will this model run on the NPU?"."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from iron_analyze.estimating.estimate import Estimate, estimate
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry import Kernel
from iron_analyze.registry.loading import UPSTREAM
from iron_analyze.registry.trial import RUNS_ON_NPU
from iron_analyze.report.findings import Finding, Share, find, shares
from iron_analyze.report.gaps import Gap, find_gaps
from iron_analyze.scan.result import Scan, Tower

SCHEMA = 1
Verdict = Literal["supported", "gaps", "unknown"]


@dataclass(frozen=True)
class Model:
    """Sizes are None when only the source could be read."""

    name: str
    type: str
    architecture: str
    parameters: int | None
    weight_bytes: int | None
    quantization: str | None


@dataclass(frozen=True)
class Report:
    model: Model
    device: str
    seq_len: int
    batch: int
    scan: Literal["trace", "source"]
    #: Why the model was not traced, when it was not.
    failure: str | None
    verdict: Verdict
    #: The verdict with amd/IRON's kernels alone, where other kernels are used too.
    upstream_verdict: Verdict | None
    #: Kernels in use that have never run on an NPU, with the evidence that they do have.
    unproven_kernels: Mapping[str, str]
    #: By phase, the share of the work that the NPU can take.
    npu_share: Mapping[str, Share]
    towers: tuple[Tower, ...]
    operations: tuple[Finding, ...]
    gaps: tuple[Gap, ...]
    #: Modelled speed and memory. None after a source scan.
    estimate: Estimate | None
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `check --json` prints."""
        return {
            "schema": SCHEMA,
            "device": self.device,
            "seq_len": self.seq_len,
            "batch": self.batch,
            "model": asdict(self.model),
            "scan": self.scan,
            "failure": self.failure,
            "verdict": self.verdict,
            "upstream_verdict": self.upstream_verdict,
            "unproven_kernels": dict(self.unproven_kernels),
            "npu_share": {phase: asdict(share) for phase, share in self.npu_share.items()},
            "towers": [asdict(tower) for tower in self.towers],
            "operations": [operation.to_dict() for operation in self.operations],
            "gaps": [gap.to_dict() for gap in self.gaps],
            "estimate": self.estimate and self.estimate.to_dict(),
            "notes": list(self.notes),
        }

    def to_html(self) -> str:
        """The page that `check --html` writes."""
        from iron_analyze.pages.pages import reports_page

        return reports_page([self])


def build_report(
    source: ModelSource,
    scan: Scan,
    kernels: Sequence[Kernel],
    device: str,
    flags: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Report:
    """`flags` are repeated in each gap's next command, so that it finds the same gap."""
    findings = find(scan.operations, kernels, device)
    used = [kernel for finding in findings for kernel in finding.kernels]
    upstream_verdict = None
    if any(kernel.registry not in UPSTREAM for kernel in used):
        upstream = [kernel for kernel in kernels if kernel.registry in UPSTREAM]
        upstream_verdict = (
            _verdict(scan, find(scan.operations, upstream, device)) if upstream else None
        )
    failure = [f"Only its source was read, because {scan.failure}."] if scan.failure else []
    # A native operation is not listed as a gap, so a limit on its context would go unseen.
    limits = dict.fromkeys(f"{f.reason}." for f in findings if f.status == "native" and f.reason)
    return Report(
        model=Model(
            source.name,
            scan.model_type,
            scan.architecture,
            scan.parameters,
            scan.weight_bytes,
            scan.quantization,
        ),
        device=device,
        seq_len=scan.seq_len,
        batch=scan.batch,
        scan=scan.method,
        failure=scan.failure,
        verdict=_verdict(scan, findings),
        upstream_verdict=upstream_verdict,
        unproven_kernels={k.id: k.evidence for k in used if k.evidence != "hardware"},
        npu_share=shares((f for f in findings if f.status in RUNS_ON_NPU), findings),
        towers=scan.towers,
        operations=tuple(findings),
        gaps=find_gaps(findings, shlex.join([source.name, *flags]), device),
        estimate=estimate(scan, findings, device),
        notes=(*failure, *source.notes, *scan.notes, *limits, *notes),
    )


def _verdict(scan: Scan, findings: Iterable[Finding]) -> Verdict:
    statuses = {finding.status for finding in findings}
    if "missing" in statuses:
        return "gaps"
    traced_work = scan.method == "trace" and statuses - {"host"}
    return "supported" if traced_work and "unknown" not in statuses else "unknown"
