"""The default settings of transformers' preprocessors, read as text.

Importing them would need Pillow, torchvision or torchaudio.
"""

import ast
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from iron_analyze.inputs.shipped import model_folder, model_types, transformers_folder

#: The stem of the files that define each kind of preprocessor, and how its classes' names end.
_KINDS = {
    "vision": ("image_processing", "ImageProcessor"),
    "audio": ("feature_extraction", "FeatureExtractor"),
}


@functools.cache
def processor_defaults(model_type: str, modality: str) -> Mapping[str, Any]:
    if model_type not in model_types():
        return {}
    stem, suffix = _KINDS[modality]
    folder = model_folder(model_type)
    # A type may borrow another's preprocessor, which the auto tables then name.
    if named := re.search(rf'\(\s*"{model_type}",[^()]*?"(\w+{suffix})"', _tables(stem)):
        prefix = named[1].removesuffix(suffix).lower().replace("_", "")
        folder = _folders().get(prefix, folder)
    path = folder / f"{stem}_{folder.name}.py"
    if not path.is_file():
        return {}
    classes = (n for n in ast.parse(path.read_text("utf-8")).body if isinstance(n, ast.ClassDef))
    return {
        name: value
        for definition in classes
        if definition.name.endswith(suffix)
        for name, expression in _defaults(definition)
        if (value := _literal(expression)) is not None
    }


@functools.cache
def _tables(stem: str) -> str:
    auto = transformers_folder() / "models" / "auto"
    files = (auto / f"{stem}_auto.py", auto / "auto_mappings.py")
    return "\n".join(file.read_text("utf-8") for file in files if file.is_file())


@functools.cache
def _folders() -> Mapping[str, Any]:
    return {
        path.name.replace("_", ""): path for path in (transformers_folder() / "models").iterdir()
    }


def _defaults(definition: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for statement in definition.body:
        if isinstance(statement, ast.Assign):
            yield ast.unparse(statement.targets[0]), statement.value
        elif isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            names = [parameter.arg for parameter in statement.args.args]
            yield from zip(names[::-1], statement.args.defaults[::-1], strict=False)


def _literal(expression: ast.expr) -> Any:
    try:
        return ast.literal_eval(expression)
    except ValueError:
        return None
