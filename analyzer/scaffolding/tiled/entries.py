"""The registry entries of an operator, which claim only what its tests cover."""

from typing import Any

from iron_analyze.registry import Operation
from iron_analyze.registry.kinds import DEVICES, KINDS
from iron_analyze.registry.schema import DTYPES
from iron_analyze.scaffolding.tiled.plan import Use
from iron_analyze.scaffolding.tiled.tiling import Family


def entries_of(family: Family, name: str, source: str) -> list[dict[str, Any]]:
    entries = [
        {"name": name, **_entry(operation, use, source)}
        for operation, use in zip(family.operations, family.uses, strict=True)
    ]
    entries.sort(key=lambda entry: -len(entry["features"]))
    return [
        entry
        for index, entry in enumerate(entries)
        if not any(_covers(earlier, entry) for earlier in entries[:index])
    ]


def _covers(entry: dict[str, Any], other: dict[str, Any]) -> bool:
    has_its_features = set(other["features"]) <= set(entry["features"])
    return has_its_features and entry == other | {"features": entry["features"]}


def _entry(operation: Operation, use: Use, source: str) -> dict[str, Any]:
    found = operation.attributes
    features = [name for name in KINDS[operation.kind].features if found.get(name)]
    pinned = [*use.pinned, *(name for name in features if name not in use.optional)]
    dtype = operation.outputs[0].dtype
    return {
        "kind": operation.kind,
        "formula": use.plan.formula,
        "operands": found.get("operands"),
        "features": features,
        "devices": list(DEVICES),
        "dtypes": [dtype if dtype in DTYPES and "float" not in dtype else "bfloat16"],
        "evidence": "unverified",
        "source": source,
        "limits": {name: {"one_of": _values(found[name])} for name in pinned if name in found},
    }


def _values(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return sorted(set(value))
    return ["none" if value is None else value]
