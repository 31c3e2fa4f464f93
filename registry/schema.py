"""Turns a registry document into kernels, refusing a faulty entry by its key."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from iron_analyze.registry.formula import FormulaError, parse
from iron_analyze.registry.kernel import EVIDENCE, Kernel, Limit
from iron_analyze.registry.kinds import DEVICES, KINDS, ROLES
from iron_analyze.registry.patterns import MAX_OPERANDS, MAX_PARAMETERS

FORMAT = 1
DTYPES = (
    *("bfloat16", "float16", "float32"),
    *("int4", "int8", "int16", "int32", "int64", "uint4", "uint8", "uint16", "bool"),
)
_NAME = re.compile(r"\w[\w.\-]*")


class RegistryError(Exception):
    """A registry that cannot be used. The message names its file and the key at fault."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        #: The next step, where it is not to correct an entry.
        self.hint = hint


class _Table:
    """One table of a document, read key by key."""

    def __init__(self, content: Any, origin: str, path: str, keys: Collection[str]) -> None:
        self.origin, self.path = origin, path
        if not isinstance(content, Mapping):
            raise RegistryError(f"{origin}: {path.rstrip('.')} must be a table")
        self.content: Mapping[str, Any] = content
        for key in content:
            if key not in keys:
                raise self.fault(key, f"is not a key here; {_suggest(key, keys)}")

    def fault(self, key: str, problem: str) -> RegistryError:
        return RegistryError(f"{self.origin}: {self.path}{key} {problem}")

    def get(self, key: str, types: tuple[type, ...], words: str, required: bool = False) -> Any:
        if key not in self.content:
            if required:
                raise self.fault(key, "is missing")
            return None
        value = self.content[key]
        if type(value) not in types or value in ("", []) or value in (math.inf, -math.inf):
            raise self.fault(key, f"must be {words}, not {value!r}")
        if isinstance(value, float) and math.isnan(value):
            raise self.fault(key, f"must be {words}, not nan")
        return value

    def text(self, key: str, choices: Collection[str] | None = None, required: bool = True) -> Any:
        value = self.get(key, (str,), "text", required)
        self._choose(key, [] if value is None else [value], choices)
        return value

    def name(self, key: str, required: bool = True) -> Any:
        value = self.text(key, required=required)
        if value is not None and not _NAME.fullmatch(value):
            raise self.fault(key, f"may hold only letters, digits, '_', '.' and '-': {value!r}")
        return value

    def texts(
        self, key: str, choices: Collection[str] | None = None, required: bool = False
    ) -> tuple[str, ...]:
        if not required and self.content.get(key) == []:
            return ()
        values = self.get(key, (list, tuple), "a list of text", required) or ()
        if not all(isinstance(value, str) for value in values):
            raise self.fault(key, f"must be a list of text, not {values!r}")
        self._choose(key, values, choices)
        return tuple(values)

    def table(self, key: str, keys: Collection[str]) -> "_Table":
        return _Table(self.content.get(key, {}), self.origin, f"{self.path}{key}.", keys)

    def _choose(self, key: str, values: Collection[str], choices: Collection[str] | None) -> None:
        for value in values:
            if choices is not None and value not in choices:
                raise self.fault(key, f"cannot be {value!r}; {_suggest(value, choices)}")


def read_kernels(document: Mapping[str, Any], origin: str, default_name: str) -> list[Kernel]:
    """The kernels of one document. `origin` names it in errors."""
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise RegistryError(
            f"{origin}: format {version} needs a newer iron-analyze; this one reads format {FORMAT}"
        )
    top = _Table(document, origin, "", ("format", "name", "description", "kernel"))
    if version != FORMAT:
        raise top.fault("format", f"must be given, as `format = {FORMAT}` on the first line")
    registry = top.name("name", required=False) or default_name
    entries = top.get("kernel", (list, tuple), "one or more [[kernel]] tables", required=True)
    keys = [field.name for field in fields(Kernel) if field.name != "registry"]
    kernels = []
    for index, entry in enumerate(entries):
        label = entry.get("name") if isinstance(entry, Mapping) else None
        path = f"kernel[{label if isinstance(label, str) else index}]."
        kernels.append(_kernel(_Table(entry, origin, path, keys), registry))
    return kernels


def _kernel(entry: _Table, registry: str) -> Kernel:
    kind_name = entry.text("kind", KINDS)
    kind = KINDS[kind_name]
    names = _formula_names(entry) if kind.by_formula else []
    parameters = entry.texts("parameters", names)
    operand_names = [name for name in names if name not in parameters]
    if len(parameters) > MAX_PARAMETERS:
        raise entry.fault("parameters", f"may hold at most {MAX_PARAMETERS} names")
    if kind.by_formula and not 1 <= len(operand_names) <= MAX_OPERANDS:
        raise entry.fault("formula", f"must have 1 to {MAX_OPERANDS} operands")
    operands = entry.table("operands", operand_names)
    attributes = [*kind.attributes, *kind.features, *parameters]
    limits = entry.table("limits", attributes)
    return Kernel(
        name=entry.name("name"),
        kind=kind_name,
        formula=entry.text("formula"),
        devices=entry.texts("devices", DEVICES, required=True),
        dtypes=entry.texts("dtypes", DTYPES, required=True),
        evidence=entry.text("evidence", EVIDENCE),
        source=entry.text("source"),
        registry=registry,
        limits={name: _limit(limits, name, attributes) for name in limits.content},
        features=entry.texts("features", kind.features),
        parameters=parameters,
        operands={name: operands.text(name, ROLES) for name in operands.content},
        made_of=entry.texts("made_of"),
        note=entry.text("note", required=False) or "",
    )


def _formula_names(entry: _Table) -> list[str]:
    try:
        return parse(entry.text("formula")).names()
    except FormulaError as error:
        raise entry.fault("formula", f"is faulty: {error}") from error


def _limit(limits: _Table, attribute: str, attributes: Collection[str]) -> Limit:
    table = limits.table(attribute, [field.name for field in fields(Limit)])
    one_of = table.get("one_of", (list, tuple), "a list of values")
    if not all(isinstance(value, int | float | str) for value in one_of or ()):
        raise table.fault("one_of", "must list numbers, text or booleans")
    limit = Limit(
        multiple_of=table.get("multiple_of", (int,), "a whole number"),
        min=table.get("min", (int, float), "a number"),
        max=table.get("max", (int, float), "a number"),
        one_of=None if one_of is None else tuple(one_of),
        same_as=table.text("same_as", attributes, required=False),
        pad=bool(table.get("pad", (bool,), "true or false")),
    )
    if limit.multiple_of is not None and limit.multiple_of < 1:
        raise table.fault("multiple_of", f"must be at least 1, not {limit.multiple_of}")
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise table.fault("min", f"is above max ({limit.min} > {limit.max})")
    return limit


def _suggest(word: str, choices: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(str(word), list(choices), n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(choices)}" if choices else "none applies to this kind"
