"""Finds the operator for an operation: a user's, a bundled one, or one generated on the spot."""

import importlib
import json
import sys
import tempfile
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path
from typing import Any

from iron_analyze import operators, store
from iron_analyze.checking import Folder
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry import Kernel, Operation, match
from iron_analyze.registry.formula import parse
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.loading import entries_of, kernels_by_folder, needs_record
from iron_analyze.registry.patterns import Binding, bindings
from iron_analyze.running.launcher import Launcher
from iron_analyze.scaffolding.rowwise.description import obstacle
from iron_analyze.scaffolding.rowwise.files import operator_files
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.traced import operation_of

_BUNDLED = Path(operators.__file__).resolve().parent


class Catalogue:
    """Must be used where `aie.iron` can be imported."""

    def __init__(self, folders: Iterable[Folder], device: str) -> None:
        self.device = device
        self._held = [
            (kernel, folder)
            for folder, kernels in kernels_by_folder(folders).items()
            for kernel in kernels
        ]
        self._given = [held for held in self._held if needs_record(held[1])]
        self._classes: dict[Path, type] = {}
        self._weights: dict[Path, dict[Hashable, Any]] = {}
        self._found: dict[str, Launcher | str] = {}

    def find(self, group: Group) -> Launcher | str:
        """The way to launch the group's operation, or why there is none."""
        key = json.dumps([group.kind, group.attributes])
        if key not in self._found:
            operation = operation_of(group)
            found = self._match(operation)
            if isinstance(found, str) and obstacle(operation) is None:
                folder = _generate(operation)
                self._held += [(kernel, folder) for kernel in entries_of(folder, "generated")]
                found = self._match(operation)
            self._found[key] = found
        return self._found[key]

    def unused(self, used: Collection[str | None]) -> list[Path]:
        """The user's folders that count on this device, but have no kernel whose id is `used`."""
        ids: dict[Path, set[str]] = {}
        for kernel, folder in self._given:
            if self.device in kernel.devices:
                ids.setdefault(folder, set()).add(kernel.id)
        return [folder for folder, own in ids.items() if own.isdisjoint(used)]

    def _match(self, operation: Operation) -> Launcher | str:
        found = match(operation, [kernel for kernel, _ in self._held], self.device)
        if found.status not in ("native", "padded"):
            return found.reason
        (kernel,) = found.kernels
        folder = next(folder for held, folder in self._held if held is kernel)
        settings, binding = dict(operation.attributes), None
        if KINDS[kernel.kind].by_formula:
            binding = _binding(kernel, operation)
            settings |= binding.parameters
        if folder not in self._classes:
            self._classes[folder] = _operator_class(folder)
        weights = self._weights.setdefault(folder, {})
        return Launcher(kernel, self._classes[folder], settings, binding, weights)


def _binding(kernel: Kernel, operation: Operation) -> Binding:
    """Of the ways in which the kernel computes the formula, the one whose roles fit best."""
    roles = operation.attributes["operands"]
    return max(
        (
            binding
            for binding in bindings(kernel.pattern, parse(operation.attributes["formula"]))
            if not any(operand.arguments for operand in binding.operands.values())
        ),
        key=lambda binding: sum(
            kernel.operands.get(name, "full") == roles.get(operand.name)
            for name, operand in binding.operands.items()
        ),
    )


def _generate(operation: Operation) -> Path:
    """Writes the operator that `scaffold` would, under the cache folder."""
    files = operator_files([operation], operation.kind, "a model that was run")
    del files["test.py"], files["reference.py"]
    folder = store.cache_folder() / "generated" / store.digest(json.dumps(files))[:20]
    if not all((folder / name).is_file() for name in files):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            for name, text in files.items():
                Path(scratch, name).write_text(text, encoding="utf-8")
                Path(scratch, name).replace(folder / name)
    return folder


def _operator_class(folder: Path) -> type:
    if folder.resolve().parent == _BUNDLED:
        module = importlib.import_module(f"{operators.__name__}.{folder.name}.op")
    else:
        module = _import_op(folder)
    public = [
        item
        for name, item in vars(module).items()
        if isinstance(item, type) and item.__module__ == module.__name__ and name[0] != "_"
        if "__call__" in dir(item)
    ]
    if len(public) != 1:
        raise IronAnalyzeError(
            f"{folder / 'op.py'} has {len(public)} public classes that can be called",
            "keep one, as in a scaffolded operator",
        )
    return public[0]


def _import_op(folder: Path) -> Any:
    """Every folder has modules of the same names, so none is left where others would find it."""
    names = [file.stem for file in folder.glob("*.py")]
    others = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module("op")
    finally:
        sys.path.remove(str(folder))
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(others)
