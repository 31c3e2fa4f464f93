"""Builds compiled operators and runs them in this process, for the benchmarks and the tests."""

import contextlib
import importlib
import io
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from iron_analyze import check
from iron_analyze.emulator.session import emulate
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.shipped import model_class_name, model_types
from iron_analyze.registry import Operation, Tensor
from iron_analyze.registry.formula import parse, reads_whole_rows
from iron_analyze.registry.kinds import KINDS
from iron_analyze.report.findings import Finding
from iron_analyze.report.gaps import abstract_formula
from iron_analyze.scaffolding.rendering import class_name
from iron_analyze.scaffolding.rowwise.description import ROPE_LAYOUTS
from iron_analyze.scaffolding.rowwise.files import operator_files

NAME = "compiled"
_MODULES = ("design", "layout", "op", "reference", "test")


def operation(
    formula: str, rows: int = 64, width: int = 256, period: int = 4, **roles: str
) -> Operation:
    """As a scan would give it. Names that start with w are rows unless `roles` says otherwise."""

    def tensor(role: str) -> Tensor:
        shapes = {"tiled": (period, width), "row": (width,), "column": (rows, 1), "scalar": ()}
        return Tensor(shapes.get(role, (rows, width)), "bfloat16")

    attributes: dict[str, Any] = {"rows": rows, "width": width}
    if formula in ROPE_LAYOUTS:
        kind, roles = "rope", {"x": "full", "cos": "tiled", "sin": "tiled"}
        attributes["layout"] = formula
    else:
        parsed = parse(formula)
        kind = "rowwise" if reads_whole_rows(parsed) else "pointwise"
        roles = {n: roles.get(n, "row" if n[0] == "w" else "full") for n in parsed.names()}
        prepared = [name for name in roles if name[0] == "w"]
        attributes |= {"formula": formula, "operands": roles, "prepared": prepared}
        attributes["size"] = rows * width
    return Operation(kind, attributes, tuple(map(tensor, roles.values())), (tensor("full"),))


def write(folder: Path, files: Mapping[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def build(folder: Path, *operations: Operation) -> Path:
    return write(folder, operator_files(operations, NAME, "a formula"))


@contextlib.contextmanager
def _inside(folder: Path, device: str) -> Iterator[None]:
    """Every operator's modules have the same names, so none may outlive the block."""
    with pytest.MonkeyPatch.context() as patch, emulate(device):
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        for name in _MODULES:
            patch.delitem(sys.modules, name, raising=False)
        try:
            yield
        finally:
            for name in _MODULES:
                sys.modules.pop(name, None)


@contextlib.contextmanager
def loaded(folder: Path, device: str = "npu2", **settings: Any) -> Iterator[Callable[..., Any]]:
    """The operator that `build` wrote, on the emulator."""
    with _inside(folder, device):
        yield getattr(importlib.import_module("op"), class_name(NAME))(**settings)


class _Outcomes:
    def __init__(self) -> None:
        self.problems: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            errors = re.findall(r"^E +(\S.*)", report.longreprtext, re.MULTILINE)
            self.problems.append(f"{report.head_line}: {' '.join(errors[:4]) or report.outcome}")


def failures(folder: Path, device: str) -> list[str]:
    """Runs the folder's test.py, and describes each test that does not pass."""
    arguments = [str(folder / "test.py"), "-q", "--tb=short", "-p", "no:cacheprovider"]
    # This plugin collects garbage five times over, which takes seconds with models in memory.
    arguments += ["-p", "no:unraisableexception"]
    outcomes = _Outcomes()
    with _inside(folder, device), contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*arguments, "--rootdir", str(folder), "-c", os.devnull], [outcomes])
    return outcomes.problems or [output.getvalue()] * bool(status)


def survey_regions(models: Sequence[str] = ()) -> dict[str, tuple[str, list[Finding]]]:
    """Each distinct region of the causal LMs: the model in which it is largest, and its calls.

    Regions are the same if they differ only in constants and sizes.
    """
    table = "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"
    found: dict[str, dict[str, list[Finding]]] = {}
    for model in models or [
        name for name in sorted(model_types()) if model_class_name(name, table)
    ]:
        with contextlib.suppress(IronAnalyzeError):
            for finding in check(model).operations:
                by_formula = finding.kind in KINDS and KINDS[finding.kind].by_formula
                if (by_formula or finding.kind == "rope") and finding.placement == "npu":
                    text = finding.attributes.get("formula") or finding.attributes["layout"]
                    found.setdefault(abstract_formula(text), {}).setdefault(model, []).append(
                        finding
                    )

    def heaviest(by_model: dict[str, list[Finding]]) -> tuple[str, list[Finding]]:
        model = max(by_model, key=lambda name: max(map(size, by_model[name])))
        return model, sorted(by_model[model], key=size, reverse=True)

    return {formula: heaviest(by_model) for formula, by_model in sorted(found.items())}


def size(found: Operation) -> int:
    return math.prod(found.attributes[name] for name in ("rows", "width"))
