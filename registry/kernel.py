"""A registry entry, and how it judges the sizes and features of an operation."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from iron_analyze.registry.formula import parse
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.patterns import Pattern

Evidence = Literal["hardware", "emulated", "unverified"]
EVIDENCE: tuple[Evidence, ...] = ("hardware", "emulated", "unverified")


@dataclass(frozen=True)
class Limit:
    """What one attribute must satisfy. With `pad`, padding it up leaves the result exact."""

    multiple_of: int | None = None
    min: float | None = None
    max: float | None = None
    one_of: tuple[Any, ...] | None = None
    same_as: str | None = None
    pad: bool = False

    def broken_by(self, value: Any, attributes: Mapping[str, Any]) -> str | None:
        """The rule that `value` breaks, if any. A list must satisfy it in every element."""
        if isinstance(value, list | tuple):
            return next(filter(None, (self.broken_by(item, attributes) for item in value)), None)
        # TOML has no null.
        if self.one_of is not None and ("none" if value is None else value) not in self.one_of:
            return " or ".join(map(show, self.one_of))
        if self.same_as is not None and value != attributes.get(self.same_as):
            return f"equal to {self.same_as} ({attributes.get(self.same_as)})"
        numeric = isinstance(value, int | float)
        if self.max is not None and not (numeric and value <= self.max):
            return f"at most {self.max}"
        if self.min is not None and not (numeric and value >= self.min):
            return f"at least {self.min}"
        if self.multiple_of is not None and not (numeric and value % self.multiple_of == 0):
            return f"a multiple of {self.multiple_of}"
        return None

    def padded(self, value: int, attributes: Mapping[str, Any]) -> int:
        """The next size up that could satisfy the limit."""
        partner = attributes.get(self.same_as or "")
        value = math.ceil(max(value, self.min or 0, partner if isinstance(partner, int) else 0))
        step = self.multiple_of or 1
        value = -(-value // step) * step
        allowed = [size for size in self.one_of or () if isinstance(size, int) and size >= value]
        return min(allowed, default=value)


@dataclass(frozen=True)
class Violation:
    """One rule of a kernel that an operation breaks, and the size that would mend it."""

    attribute: str
    found: Any
    rule: str
    pad_to: int | None = None


@dataclass(frozen=True)
class Kernel:
    """One way to run one kind of operation. Entries may share a name."""

    name: str
    kind: str
    formula: str
    devices: tuple[str, ...]
    dtypes: tuple[str, ...]
    evidence: Evidence
    source: str
    registry: str
    limits: Mapping[str, Limit] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    operands: Mapping[str, str] = field(default_factory=dict)
    #: The kernels that this entry chains, when it is a recipe and not a kernel of its own.
    made_of: tuple[str, ...] = ()
    note: str = ""

    @property
    def id(self) -> str:
        return f"{self.registry}.{self.name}"

    @property
    def pattern(self) -> Pattern:
        return Pattern(parse(self.formula), self.parameters)

    def violations(
        self, attributes: Mapping[str, Any], features: set[str], device: str, dtype: str
    ) -> list[Violation]:
        """Every rule that stands between this kernel and an operation that uses `features`."""
        kind = KINDS[self.kind]
        found = []
        if device not in self.devices:
            found.append(Violation("device", device, f"runs only on {', '.join(self.devices)}"))
        # Every model is analysed as it would run in bfloat16, whatever it upcasts on a CPU.
        if dtype not in self.dtypes and not ("float" in dtype and "bfloat16" in self.dtypes):
            rule = f"takes {', '.join(self.dtypes)}, not {dtype}"
            found.append(Violation("dtype", dtype, rule))
        for feature in sorted(features - set(self.features)):
            value = attributes[feature]
            detail = "" if value is True else f" ({show(value)})"
            rule = f"does not support {kind.words(feature)}{detail}"
            found.append(Violation(feature, value, rule))
        sizes = dict(attributes)
        for attribute, limit in self.limits.items():
            # With `one_of`, a feature is something that the kernel always does.
            if attribute in kind.features and attribute not in features and not limit.one_of:
                continue
            value = attributes.get(attribute)
            if (need := limit.broken_by(value, sizes)) is None:
                continue
            pad_to = None
            if limit.pad and isinstance(value, int):
                larger = limit.padded(value, sizes)
                if limit.broken_by(larger, sizes) is None:
                    pad_to = sizes[attribute] = larger
            rule = f"needs {kind.words(attribute)} {need}, found {show(value)}"
            found.append(Violation(attribute, value, rule, pad_to))
        return found

    def to_dict(self) -> dict[str, Any]:
        limits = {
            attribute: {k: v for k, v in asdict(limit).items() if v is not None and v is not False}
            for attribute, limit in self.limits.items()
        }
        return {"id": self.id, **asdict(self), "limits": limits}


def show(value: Any) -> str:
    """An attribute's value as reports print it."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "none"}[value]
    if isinstance(value, list | tuple):
        return "x".join(map(show, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
