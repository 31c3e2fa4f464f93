"""The reference of a target. One that was written before needs no torch."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.lifting.remembering import remembered

if TYPE_CHECKING:
    from iron_analyze.specifying.target import Target


@dataclass(frozen=True)
class Lifted:
    """Python that is not yet formatted, and that imports more than it needs."""

    #: The whole of `reference.py`.
    reference: str
    #: Definitions for the end of a `test.py` that binds `reference`; empty if `untested`.
    test: str
    test_imports: tuple[str, ...]
    #: The positional parameters of `reference`.
    operands: tuple[str, ...]
    #: False if it is written from the calls that the source made in the trace.
    from_source: bool
    #: Why no test holds it equal to transformers, if none does.
    untested: str


def lift(target: "Target") -> Lifted:
    """Raises `IronAnalyzeError` for an operation of which too little is known."""
    if target.operation.status in ("unknown", "host"):
        raise _no_reference(target, target.operation.reason)
    found = remembered(
        ["reference", tiled_operands(target)], target, lambda: asdict(_write(target))
    )
    return Lifted(**found | {name: tuple(found[name]) for name in ("test_imports", "operands")})


def tiled_operands(target: "Target") -> list[str]:
    """The operands that, in any of the target's operations, are a block of rows that repeats."""
    roles = [finding.attributes.get("operands", {}) for finding in target.operations]
    names = target.operation.attributes.get("operands", {})
    return [name for name in names if any(each.get(name) == "tiled" for each in roles)]


def _write(target: "Target") -> Lifted:
    from iron_analyze.lifting.functions import UnliftableError
    from iron_analyze.lifting.writing import write

    try:
        return write(target)
    except UnliftableError as error:
        raise _no_reference(target, str(error)) from error


def _no_reference(target: "Target", cause: str) -> IronAnalyzeError:
    return IronAnalyzeError(
        f"no reference can be written for {target.id} of {target.operation.layer}: {cause}",
        "`iron-analyze spec` with the same --layer shows its source and what to do next",
    )
