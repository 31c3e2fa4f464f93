"""The result of a survey: which missing kernels hold back the most models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from iron_analyze.report.report import SCHEMA
from iron_analyze.surveying.entry import Entry
from iron_analyze.surveying.similarity import most_similar

_LARGEST_SET = 3


@dataclass(frozen=True)
class MissingKernel:
    kind: str
    #: Models that need it.
    blocks: int
    #: Models that need nothing else, and have no unknown part.
    unlocks: int
    #: The models blocked, by the id of the gap.
    variants: Mapping[str, int]


@dataclass(frozen=True)
class KernelSet:
    """Kinds that unlock more models together than any fewer of them do."""

    kinds: tuple[str, ...]
    unlocks: int


@dataclass(frozen=True)
class Survey:
    device: str
    transformers: str
    models: tuple[Entry, ...]
    gaps: tuple[MissingKernel, ...]
    sets: tuple[KernelSet, ...]

    @property
    def caution(self) -> str:
        """Empty if every supported model uses only kernels that have run on an NPU."""
        supported = [model for model in self.models if model.verdict == "supported"]
        if unproven := sum(bool(model.unproven_kernels) for model in supported):
            return (
                f"kernels not known to have run on an NPU are used by {unproven} of the "
                f"{len(supported)} supported"
            )
        return ""

    def to_dict(self) -> dict[str, Any]:
        """What `survey --json` prints."""
        return {
            "schema": SCHEMA,
            "device": self.device,
            "transformers": self.transformers,
            "models": [model.to_dict() for model in self.models],
            "gaps": [asdict(gap) for gap in self.gaps],
            "sets": [{"kinds": list(s.kinds), "unlocks": s.unlocks} for s in self.sets],
        }

    def to_html(self) -> str:
        """The page that `survey --html` writes."""
        from iron_analyze.pages.pages import survey_page

        return survey_page(self)


def rank(entries: Sequence[Entry], device: str, transformers: str) -> Survey:
    needs = [frozenset(e.missing) for e in entries if e.missing and e.is_fully_known]

    def unlocked(kinds: frozenset[str]) -> int:
        return sum(need <= kinds for need in needs)

    gaps = [
        MissingKernel(
            kind,
            blocks,
            unlocked(frozenset({kind})),
            dict(Counter(gap for e in entries for gap in e.missing.get(kind, ())).most_common()),
        )
        for kind, blocks in Counter(kind for entry in entries for kind in entry.missing).items()
    ]
    sets = [
        KernelSet(tuple(sorted(kinds)), unlocked(kinds))
        for kinds in set(needs)
        if 1 < len(kinds) <= _LARGEST_SET
    ]
    return Survey(
        device,
        transformers,
        tuple(_with_similar(entries)),
        tuple(sorted(gaps, key=lambda gap: (-gap.blocks, -gap.unlocks, gap.kind))),
        tuple(sorted(sets, key=lambda found: (-found.unlocks / len(found.kinds), found.kinds))),
    )


def _with_similar(entries: Sequence[Entry]) -> list[Entry]:
    supported = [entry for entry in entries if entry.verdict == "supported"]
    return [replace(entry, similar=most_similar(entry, supported)) for entry in entries]
