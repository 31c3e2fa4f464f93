"""What a scan is asked for and what it finds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Operation, Tensor

DEFAULT_SEQ_LEN = 2048

#: The largest value of each option, and the flag that sets it.
_LIMITS = {
    "seq_len": (1 << 20, "--seq-len"),
    "batch": (1024, "--batch"),
    "image_size": (8192, "--image-size"),
    "audio_seconds": (3600, "--audio-seconds"),
}


@dataclass(frozen=True)
class ScanOptions:
    """Sizes left as None are taken from the model."""

    seq_len: int | None = None
    batch: int = 1
    image_size: int | None = None
    audio_seconds: float | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        for name, (limit, flag) in _LIMITS.items():
            value = getattr(self, name)
            if value is None and name != "batch":
                continue
            whole = name != "audio_seconds"
            if type(value) not in ((int,) if whole else (int, float)) or not 0 < value <= limit:
                need = "a whole number from 1" if whole else "a number above 0 and up"
                raise IronAnalyzeError(
                    f"{name} cannot be {value!r}", f"Give {flag} {need} to {limit:,}."
                )

    def flags(self) -> list[str]:
        """The words that give these options to a command."""
        changed = [name for name in _LIMITS if getattr(self, name) != getattr(ScanOptions, name)]
        sizes = [word for name in changed for word in (_LIMITS[name][1], str(getattr(self, name)))]
        return [*sizes, *["--trust-remote-code"] * self.trust_remote_code]


@dataclass(frozen=True)
class Tower:
    """A part of a model that takes its own input, and the input that was assumed."""

    name: str
    inputs: str


@dataclass(frozen=True)
class Scan:
    """The operations of one model at one set of sizes. No registry or device has a say in it."""

    method: Literal["trace", "source"]
    model_type: str
    architecture: str
    seq_len: int
    batch: int
    operations: tuple[Operation, ...]
    parameters: int | None = None
    weight_bytes: int | None = None
    state_bytes: int = 0
    activation_bytes: int = 0
    quantization: str | None = None
    towers: tuple[Tower, ...] = ()
    notes: tuple[str, ...] = ()
    #: Why there is no trace, when there is none.
    failure: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Scan":
        return cls(
            **{
                **data,
                "operations": tuple(map(_operation, data["operations"])),
                "towers": tuple(Tower(**tower) for tower in data["towers"]),
                "notes": tuple(data["notes"]),
            }
        )


def _operation(data: Mapping[str, Any]) -> Operation:
    tensors = {
        side: tuple(Tensor(tuple(tensor["shape"]), tensor["dtype"]) for tensor in data[side])
        for side in ("inputs", "outputs")
    }
    return Operation(**{**data, **tensors})
