"""Finds and reads registries: the built-in ones, users' files and operator folders."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from iron_analyze import operators
from iron_analyze.registry.kernel import Kernel
from iron_analyze.registry.schema import RegistryError, read_kernels

#: A built-in name, a TOML file, or the same document as a dictionary.
RegistrySource = str | os.PathLike[str] | Mapping[str, Any]

UPSTREAM = ("iron", "iron-2026.03")
DEFAULT = ("iron", "bundled")
MAX_FILE_BYTES = 1 << 20


def load_kernels(
    registries: Iterable[RegistrySource], folders: Iterable[str | os.PathLike[str]] = ()
) -> tuple[Kernel, ...]:
    """The kernels of the given registries and operator folders.

    Users' own registries add to the default ones, unless a built-in one is named beside them.
    """
    sources = list(registries)
    if not any(source in (*UPSTREAM, "bundled") for source in sources):
        sources = [*DEFAULT, *sources]
    kernels = [kernel for source in sources for kernel in _registry(source)]
    for folder in folders:
        found = _operators(Path(folder).expanduser(), "operators")
        if not found:
            raise RegistryError(f"{folder}: no operator.toml in this folder or its subfolders")
        kernels += found
    return tuple(kernel for index, kernel in enumerate(kernels) if kernel not in kernels[:index])


def _registry(source: RegistrySource) -> list[Kernel]:
    if isinstance(source, Mapping):
        return read_kernels(source, "registry given as a dictionary", "user")
    if source == "bundled":
        return _operators(Path(operators.__file__).parent, "bundled")
    if source in UPSTREAM:
        return _file(Path(__file__).with_name("data") / f"{source}.toml", str(source))
    path = Path(source).expanduser()
    if not path.is_file():
        known = ", ".join([*UPSTREAM, "bundled"])
        raise RegistryError(f"{source}: neither a file nor a built-in registry ({known})")
    return _file(path, path.stem)


def _operators(folder: Path, name: str) -> list[Kernel]:
    files = [*folder.glob("operator.toml"), *sorted(folder.glob("*/operator.toml"))]
    return [kernel for file in files for kernel in _file(file, name)]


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
