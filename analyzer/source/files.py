"""Finds and parses the files that a scan follows: the model's own, and transformers' models."""

import ast
import functools
import posixpath
import warnings
from collections.abc import Mapping

import libcst as cst

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.limits import MAX_SOURCE_BYTES, refuse_oversized
from iron_analyze.inputs.shipped import (
    config_class_name,
    model_folder,
    model_types,
    transformers_folder,
)
from iron_analyze.source.values import SourceFile

#: The package that custom code is placed in; no import statement can spell it.
CUSTOM_PACKAGE = "<model>"
#: libcst's parser recurses natively, so it is given only trees of a depth that it survives.
_MAX_DEPTH = 200
#: The rest of transformers is known by name only.
_FOLLOWED = ("transformers.models.", "transformers.modeling_layers")


class SourceFiles:
    """The files of one scan, by module name."""

    def __init__(self, custom_code: Mapping[str, str]) -> None:
        size = sum(len(text.encode(errors="replace")) for text in custom_code.values())
        refuse_oversized("the model's code", size, MAX_SOURCE_BYTES)
        self._custom = {
            module_name(file): SourceFile(file, _package_of(file), text, shipped=False)
            for file, text in custom_code.items()
        }

    def find(self, module: str) -> SourceFile | None:
        if module.startswith(_FOLLOWED) and not module.startswith("transformers.models.auto"):
            return _shipped_file(module)
        return self._custom.get(module)


def module_name(custom_file: str) -> str:
    """The module that one of the model's own files is."""
    steps = custom_file.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join([CUSTOM_PACKAGE, *steps])


@functools.cache
def shipped_class(name: str, model_type: str | None = None) -> str | None:
    """The dotted name of a class of transformers' models, sought first in `model_type`."""
    stems = {found: config_class_name(found).removesuffix("Config") for found in model_types()}
    related = sorted(
        (found for found, stem in stems.items() if name.startswith(stem)),
        key=lambda found: (-len(stems[found]), found),
    )
    for candidate in [model_type, *related] if model_type else related:
        for dotted in shipped_classes(candidate):
            if dotted.endswith(f".{name}"):
                return dotted
    return None


@functools.cache
def shipped_classes(model_type: str) -> tuple[str, ...]:
    """The dotted names of the classes in a type's configuration and modeling files."""
    folder = model_folder(model_type)
    found = []
    for path in sorted([*folder.glob("configuration_*.py"), *folder.glob("modeling_*.py")]):
        classes = path.read_text(encoding="utf-8").split("\nclass ")[1:]
        names = [text.partition(":")[0].partition("(")[0] for text in classes]
        found += [f"transformers.models.{folder.name}.{path.stem}.{name}" for name in names]
    return tuple(found)


def parse(file: SourceFile) -> cst.Module:
    """The file's syntax tree. The model's own files are first checked by Python's parser."""
    if not file.shipped:
        _refuse_deep_trees(file)
    try:
        return cst.parse_module(file.text)
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        raise _syntax_error(file, str(error).partition("\n")[0]) from error


@functools.lru_cache(maxsize=8)
def abstract_tree(file: SourceFile) -> ast.Module:
    """The file as Python's own parser sees it, without layout or comments."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.text.removeprefix("\ufeff"))
    except SyntaxError as error:
        raise _syntax_error(file, f"{error.msg} at line {error.lineno}") from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise _syntax_error(file, "it is nested too deeply, or is not text") from error


def _refuse_deep_trees(file: SourceFile) -> None:
    level: list[ast.AST] = [abstract_tree(file)]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        # Python keeps `a and b and c` flat, and libcst nests it.
        if any(isinstance(node, ast.BoolOp) and len(node.values) > _MAX_DEPTH for node in level):
            break
        if not level:
            return
    raise _syntax_error(file, f"it is nested more than {_MAX_DEPTH} levels deep")


def _syntax_error(file: SourceFile, cause: str) -> IronAnalyzeError:
    return IronAnalyzeError(
        f"{file.label} cannot be read as Python: {cause}",
        "correct the file, or download it again as a raw file",
    )


def _package_of(custom_file: str) -> str:
    folder = posixpath.dirname(custom_file)
    return module_name(folder) if folder else CUSTOM_PACKAGE


@functools.cache
def _shipped_file(module: str) -> SourceFile | None:
    path = transformers_folder().joinpath(*module.split(".")[1:]).with_suffix(".py")
    if not path.is_file():
        return None
    text = path.read_text(encoding="utf-8")
    return SourceFile(path.name, module.rpartition(".")[0], text, shipped=True)
