"""A spec, and the list of gaps that can have one: as data, and as Markdown."""

from dataclasses import asdict, dataclass
from typing import Any

from iron_analyze.emulator.devices import CORE, NPUS
from iron_analyze.emulator.timing import RATES
from iron_analyze.estimating.times import Time, on_npu, two_digits
from iron_analyze.report.findings import Finding
from iron_analyze.report.gaps import TOKENS_PER_REQUEST
from iron_analyze.report.report import SCHEMA, Report
from iron_analyze.specifying.config_keys import as_json
from iron_analyze.specifying.facts import Facts
from iron_analyze.specifying.markdown import render_markdown
from iron_analyze.specifying.nearest import Neighbour
from iron_analyze.specifying.plan import Plan
from iron_analyze.specifying.target import Target
from iron_analyze.specifying.traps import Trap


@dataclass(frozen=True)
class Spec:
    """All that it takes to write the operator for one layer."""

    target: Target
    equations: list[str]
    facts: Facts
    nearest: list[Neighbour]
    traps: list[Trap]
    plan: Plan
    #: What `--layer` takes for the other operations of the same module.
    siblings: list[str]

    @property
    def phases(self) -> dict[str, Finding]:
        found = (self.target.prefill, self.target.decode)
        return {finding.phase: finding for finding in found if finding is not None}

    @property
    def inputs(self) -> str:
        """What the part of the model that holds the layer was given."""
        report = self.target.report
        own = [tower for tower in report.towers if tower.name == self.target.operation.tower]
        sizes = [tower.inputs for tower in own or report.towers[:1]]
        return ", ".join([*sizes, f"batch {report.batch}"])

    @property
    def times(self) -> dict[str, Time]:
        """By phase, the modelled time of one call with a kernel of its own."""
        device = self.target.report.device
        return {name: on_npu(f, device) for name, f in self.phases.items() if f.placement == "npu"}

    def to_dict(self) -> dict[str, Any]:
        """What `spec --json` prints."""
        target, operation, times = self.target, self.target.operation, self.times
        plain = ("kind", "layer", "path", "status", "reason", "workaround")
        data = {
            **_heading(target.report),
            "id": target.id,
            **{name: getattr(operation, name) for name in plain},
            "gap": target.gap and target.gap.to_dict(),
            "equations": self.equations,
            "phases": {
                name: {
                    "count": finding.count,
                    "status": finding.status,
                    "attributes": dict(finding.attributes),
                    "operands": [asdict(each) for each in self.facts.operands.get(name, ())],
                    "flops": finding.flops,
                    "bytes": finding.bytes,
                    "bound": times[name].bound if name in times else None,
                    "modelled_s": two_digits(times[name].seconds) if name in times else None,
                    "modelled_now_s": finding.time and two_digits(finding.time.seconds),
                }
                for name, finding in self.phases.items()
            },
            "operations": [finding.to_dict() for finding in target.operations],
            "config": [asdict(setting) for setting in self.facts.config],
            "source": [asdict(excerpt) for excerpt in self.facts.excerpts],
            "statements": self.facts.statements,
            "nearest_kernels": [asdict(neighbour) for neighbour in self.nearest],
            "hub_kernels": [asdict(kernel) for kernel in self.facts.hub_kernels],
            "tiling": [
                asdict(tiling)
                | {"l1_bytes": sum(tiling.l1.values()), "l1_limit": CORE.memory_bytes}
                for tiling in self.plan.tilings
            ],
            "traps": [trap._asdict() for trap in self.traps],
            "tolerance": {"relative_l2": self.plan.relative_l2, "text": self.plan.tolerance},
            "steps": [asdict(step) for step in self.plan.steps],
        }
        return dict(as_json(data))

    def to_markdown(self) -> str:
        device = self.target.report.device
        return render_markdown(
            "spec",
            spec=self,
            npu=NPUS[device],
            rates=RATES[device],
            l1_limit=CORE.memory_bytes,
            request_tokens=TOKENS_PER_REQUEST,
        )


@dataclass(frozen=True)
class GapList:
    """The gaps of a model, with the command that prints the spec of each."""

    report: Report
    #: The command, up to where the layer's name goes.
    command: str

    def to_dict(self) -> dict[str, Any]:
        gaps = [gap.to_dict() for gap in self.report.gaps]
        return {**_heading(self.report), "verdict": self.report.verdict, "gaps": gaps}

    def to_markdown(self) -> str:
        working = (f.layer for f in self.report.operations if f.status != "host")
        layers = list(dict.fromkeys(working))
        return render_markdown("gaps", report=self.report, command=self.command, layers=layers)


def _heading(report: Report) -> dict[str, Any]:
    sizes = {name: getattr(report, name) for name in ("device", "seq_len", "batch", "scan")}
    return {"schema": SCHEMA, **sizes, "model": asdict(report.model)}
