"""The text of the operators that would close one gap."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.lifting import Lifted, lift
from iron_analyze.registry import Operation, RegistryError
from iron_analyze.registry.schema import read_kernels
from iron_analyze.report.findings import Finding
from iron_analyze.scaffolding.formatting import format_python
from iron_analyze.scaffolding.rendering import identifier
from iron_analyze.scaffolding.rowwise import files as rowwise_files
from iron_analyze.scaffolding.rowwise.description import variants
from iron_analyze.scaffolding.rowwise.support import handles
from iron_analyze.scaffolding.tiled import files as tiled_files
from iron_analyze.scaffolding.tiled.tiling import Family, families
from iron_analyze.specifying.target import Target


@dataclass(frozen=True)
class Draft:
    name: str
    layer: str
    complete: bool
    files: Mapping[str, str]
    #: Why no test ties reference.py to transformers, when none does.
    untied: str = ""


def drafts_for(target: Target, taken: Sequence[str] = ()) -> list[Draft]:
    """One, unless the gap's operations need different kernels. `taken` are names to avoid."""
    _refuse_if_not_npu_work(target)
    names = (name for name in _names(identifier(target.id)) if name not in taken)
    compiled: list[Sequence[Operation]] = []
    others: list[Operation] = []
    if "formula" in target.operation.attributes or target.kind == "rope":
        for variant in variants(target.operations):
            if handles(variant):
                compiled.append(variant)
            else:
                others += variant
    else:
        others += target.operations
    return [
        *(_complete(_part(target, variant), next(names)) for variant in compiled),
        *(_skeleton(_part(target, f.operations), f, next(names)) for f in families(others)),
    ]


def _part(target: Target, operations: Sequence[Operation]) -> Target:
    return replace(target, operations=cast(tuple[Finding, ...], tuple(operations)))


def _skeleton(target: Target, family: Family, name: str) -> Draft:
    files = tiled_files.operator_files(family, name, _source(target))
    try:
        # One entry that cannot be read would stop `check` for the whole output folder.
        read_kernels(tomllib.loads(files["operator.toml"]), target.id, name)
    except RegistryError as error:
        raise IronAnalyzeError(
            f"no registry entry can describe {error}", "leave it on the CPU, or split the layer"
        ) from error
    lifted = lift(target)
    files["reference.py"] = lifted.reference
    return _draft(target, name, files, lifted, complete=False)


def _complete(target: Target, name: str) -> Draft:
    first = target.operation
    operations = [first, *(each for each in target.operations if each is not first)]
    try:
        lifted = lift(target)
    except IronAnalyzeError as error:
        # The formula is all that a kernel and a reference need.
        files = rowwise_files.operator_files(operations, name, _source(target))
        return Draft(name, first.layer, True, _formatted(files), error.message)
    files = rowwise_files.operator_files(operations, name, _source(target), lifted.reference)
    return _draft(target, name, files, lifted, complete=True)


def _draft(
    target: Target, name: str, files: dict[str, str], lifted: Lifted, complete: bool
) -> Draft:
    """Adds the test that holds the reference equal to transformers."""
    imports = "\n".join(["", "import pytest", *lifted.test_imports, ""])
    test = files["test.py"].replace("\nimport pytest\n", imports, 1) + f"\n\n{lifted.test}"
    texts = _formatted(files | {"test.py": test})
    return Draft(name, target.operation.layer, complete, texts, lifted.untested)


def _refuse_if_not_npu_work(target: Target) -> None:
    found = target.operation
    if found.status == "host":
        raise IronAnalyzeError(
            f"{found.layer or target.id} is the host's work ({found.reason}), and needs no kernel",
            "`iron-analyze spec MODEL` lists the gaps",
        )
    if found.status == "unknown":
        raise IronAnalyzeError(
            f"{found.layer or target.id} could not be analysed: {found.reason}",
            "only a layer that `check` has traced and recognised can be scaffolded",
        )


def _names(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}_{number}" for number in itertools.count(2))


def _source(target: Target) -> str:
    return f"{target.operation.layer} of {target.report.model.type}"


def _formatted(files: Mapping[str, str]) -> dict[str, str]:
    return {
        name: format_python(text) if name.endswith(".py") else text
        for name, text in sorted(files.items())
    }
