"""Finds and reads registries: the built-in ones, users' files and operator folders."""

import os
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from iron_analyze import operators
from iron_analyze.registry.kernel import EVIDENCE, Kernel
from iron_analyze.registry.records import Standing, standing
from iron_analyze.registry.schema import RegistryError, read_kernels

#: A built-in name, a TOML file, or the same document as a dictionary.
RegistrySource = str | os.PathLike[str] | Mapping[str, Any]

UPSTREAM = ("iron", "iron-2026.03")
DEFAULT = ("iron", "bundled")
MAX_FILE_BYTES = 1 << 20
ENTRY_FILE = "operator.toml"

_BUNDLED = Path(operators.__file__).resolve().parent


def load_kernels(
    registries: Iterable[RegistrySource], folders: Iterable[str | os.PathLike[str]] = ()
) -> tuple[Kernel, ...]:
    """The kernels of the given registries and operator folders.

    Users' own registries add to the default ones, unless a built-in one is named beside them.
    An operator counts only on the devices where its tests passed; `left_out` tells of the rest.
    """
    sources = list(registries)
    if not any(source in (*UPSTREAM, "bundled") for source in sources):
        sources = [*DEFAULT, *sources]
    kernels = [kernel for source in sources for kernel in _registry(source)]
    kernels += [kernel for folder in _operator_folders(folders) for kernel in _tested(folder)]
    return tuple(kernel for index, kernel in enumerate(kernels) if kernel not in kernels[:index])


def kernels_by_folder(folders: Iterable[str | os.PathLike[str]]) -> dict[Path, list[Kernel]]:
    """The kernels that can be launched: those of the given operators, then the bundled ones."""
    given = {folder: _tested(folder) for folder in _operator_folders(folders)}
    return given | {folder: entries_of(folder, "bundled") for folder in _folders_in(_BUNDLED)}


def left_out(folders: Iterable[str | os.PathLike[str]], device: str) -> list[str]:
    """A note on each operator that does not count on `device`, with the command that mends it."""
    notes = []
    for folder in filter(needs_record, _operator_folders(folders)):
        claimed = any(device in kernel.devices for kernel in entries_of(folder, "operators"))
        if claimed and (found := _standing(folder, device)).evidence is None:
            flags = f"--device {device}{' --hardware' * found.needs_hardware}"
            command = f"iron-analyze test {shlex.quote(str(folder))} {flags}"
            notes.append(f"{folder} is left out, because {found.obstacle}: run `{command}`.")
    return notes


def needs_record(folder: Path) -> bool:
    """Bundled operators are tested before each release, and state their own evidence."""
    return (folder / ENTRY_FILE).is_file() and not folder.resolve().is_relative_to(_BUNDLED)


def _operator_folders(folders: Iterable[str | os.PathLike[str]]) -> list[Path]:
    found = []
    for folder in folders:
        if not (inside := _folders_in(Path(os.path.expanduser(folder)))):
            raise RegistryError(
                f"{folder}: no {ENTRY_FILE} in this folder or one level below it",
                "give --operators the folder that `iron-analyze scaffold -o` wrote to",
            )
        found += inside
    return list({folder.resolve(): folder for folder in found}.values())


def _tested(folder: Path) -> list[Kernel]:
    entries = entries_of(folder, "operators")
    if not needs_record(folder):
        return entries
    claimed = {device for entry in entries for device in entry.devices}
    earned = {device: _standing(folder, device).evidence for device in claimed}
    return [
        replace(entry, devices=devices, evidence=evidence)
        for entry in entries
        for evidence in EVIDENCE
        if (devices := tuple(device for device in entry.devices if earned[device] == evidence))
    ]


def _standing(folder: Path, device: str) -> Standing:
    try:
        return standing(folder, device)
    except OSError as error:
        raise RegistryError(f"{error.filename}: {error.strerror}") from error


def _registry(source: RegistrySource) -> list[Kernel]:
    if isinstance(source, Mapping):
        return read_kernels(source, "registry given as a dictionary", "user")
    if source == "bundled":
        return [
            entry for folder in _folders_in(_BUNDLED) for entry in entries_of(folder, "bundled")
        ]
    if source in UPSTREAM:
        return _file(Path(__file__).with_name("data") / f"{source}.toml", str(source))
    path = Path(os.path.expanduser(source))
    if not path.is_file():
        known = ", ".join([*UPSTREAM, "bundled"])
        raise RegistryError(
            f"{source}: neither a file nor a built-in registry ({known})",
            "give --registry once for each name or TOML file",
        )
    return _file(path, path.stem)


def _folders_in(folder: Path) -> list[Path]:
    files = [*folder.glob(ENTRY_FILE), *sorted(folder.glob(f"*/{ENTRY_FILE}"))]
    return [file.parent for file in files]


def entries_of(folder: Path, name: str) -> list[Kernel]:
    return _file(folder / ENTRY_FILE, name)


def _file(path: Path, default_name: str) -> list[Kernel]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RegistryError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RegistryError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RegistryError(f"{path}: not valid TOML: {error}") from error
    except OSError as error:
        raise RegistryError(f"{path}: {error.strerror}") from error
    return read_kernels(document, str(path), default_name)
