"""Finds the layer of transformers that has the same code as a given one.

Two layers are the same when their `forward`, the methods and functions that it uses, and the
constructors of the attributes it uses agree up to names, comments, annotations and layout.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from iron_analyze.inputs.shipped import transformers_folder
from iron_analyze.source.files import abstract_tree
from iron_analyze.source.values import SourceFile

Definition = ast.FunctionDef | ast.ClassDef

#: Where many models share a layer, the answer is taken from the best known of them.
_PREFERRED = ("llama", "mistral", "mixtral", "gemma", "qwen2", "bert", "t5", "gpt2", "clip", "vit")
_FORWARD = b"\n    def forward("
_METHOD_END = re.compile(rb"\n {0,4}[^ \n)#]")
_COMMENT = re.compile(rb"  # .*|\n *#.*")
_NOT_OPERATORS = bytes(set(range(256)) - set(b"*+/@["))
#: Classes with one `forward` may still differ in their helpers and attributes.
_MAX_COPIES = 3
_MAX_CANDIDATES = 40


@dataclass(frozen=True)
class _Candidate:
    path: Path
    name: str


def same_as(file: SourceFile, class_name: str) -> str | None:
    """The name of a class with the same code in another of transformers' models, if any."""
    definitions = _definitions(file)
    cls = definitions(class_name)
    forward = _methods(cls).get("forward") if isinstance(cls, ast.ClassDef) else None
    if not isinstance(cls, ast.ClassDef) or forward is None:
        return None
    body = "\n".join(map(ast.unparse, _without_docstring(forward.body))).encode()
    calls = [call.encode() for call in _library_calls(forward)]
    operators = body.translate(None, _NOT_OPERATORS)
    own_folder = file.package.rpartition(".")[2] if file.shipped else None
    # Text tests, the cheapest first, leave a few classes to parse.
    shortlist = [
        candidate
        for text, copies in _shipped_forwards().get(body.count(b"self."), {}).items()
        if all(call in text for call in calls) and _operators(text) == operators
        for candidate in [c for c in copies if c.path.parent.name != own_folder][:_MAX_COPIES]
    ]
    wanted = _fingerprint(cls, definitions) if shortlist else None
    for candidate in shortlist[:_MAX_CANDIDATES]:
        if _shipped_fingerprint(candidate.path, candidate.name) == wanted:
            return candidate.name
    return None


def _library_calls(function: ast.FunctionDef) -> set[str]:
    """The names of the torch functions and tensor methods called, which renaming keeps."""
    callees = [node.func for node in ast.walk(function) if isinstance(node, ast.Call)]
    return {
        callee.attr
        for callee in callees
        if isinstance(callee, ast.Attribute) and getattr(callee.value, "id", "") != "self"
    }


@functools.cache
def _shipped_forwards() -> dict[int, dict[bytes, list[_Candidate]]]:
    """The text of every shipped `forward`, by its uses of `self`, which renaming keeps."""

    def rank(path: Path) -> tuple[int, Path]:
        folder = path.parent.name
        return _PREFERRED.index(folder) if folder in _PREFERRED else len(_PREFERRED), path

    index: dict[int, dict[bytes, list[_Candidate]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(transformers_folder().glob("models/*/modeling_*.py"), key=rank):
        text = path.read_bytes()
        start = 0
        while (start := text.find(_FORWARD, start + 1)) > 0:
            end = _METHOD_END.search(text, start + 1)
            forward = text[start : end.start() if end else len(text)]
            header = text.rfind(b"\nclass ", 0, start) + len(b"\nclass ")
            name = text[header : text.find(b"(", header)].decode()
            index[forward.count(b"self.")][forward].append(_Candidate(path, name))
    return index


@functools.cache
def _operators(forward: bytes) -> bytes:
    """The arithmetic and indexing in a method's body."""
    code = _COMMENT.sub(b"", b"".join(forward.split(b'"""')[::2]))
    return code.partition(b":\n")[2].translate(None, _NOT_OPERATORS)


@functools.cache
def _shipped_fingerprint(path: Path, name: str) -> str | None:
    definitions = functools.cache(
        functools.partial(_cut_definition, path.read_text(encoding="utf-8"))
    )
    cls = definitions(name)
    return _fingerprint(cls, definitions) if isinstance(cls, ast.ClassDef) else None


def _definitions(file: SourceFile) -> Callable[[str], Definition | None]:
    if file.shipped:
        return functools.cache(functools.partial(_cut_definition, file.text))
    return {n.name: n for n in abstract_tree(file).body if isinstance(n, Definition)}.get


def _cut_definition(text: str, name: str) -> Definition | None:
    """Parse one top-level definition of a shipped file, all of which are laid out alike."""
    start = max(text.find(f"\nclass {name}("), text.find(f"\ndef {name}("))
    if start < 0:
        return None
    end = re.compile(r"\n\n\n[^ \n]").search(text, start)
    try:
        node = ast.parse(text[start : end.start() if end else None]).body[0]
    except SyntaxError:
        return None
    return node if isinstance(node, Definition) else None


def _methods(cls: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    return [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]


def _fingerprint(cls: ast.ClassDef, definitions: Callable[[str], Definition | None]) -> str:
    methods = _methods(cls)
    constructors = _constructors(methods.get("__init__"))
    numbers: dict[str, str] = {}
    pending = [methods["forward"]] if "forward" in methods else []

    def numbered(key: str, definition: Definition | None) -> str:
        if key not in numbers:
            numbers[key] = f"{constructors.get(key, '')}#{len(numbers)}"
            if isinstance(definition, ast.FunctionDef):
                pending.append(definition)
        return numbers[key]

    def render(node: object, local_names: dict[str, int]) -> object:
        match node:
            case None | str():
                return node
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return numbered(f"self.{name}", methods.get(name))
            case ast.Name(id=name) if name in local_names:
                return local_names[name]
            case ast.Name(id=name) if name not in ("torch", "nn") and (found := definitions(name)):
                return numbered(name, found)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return render(ast.Assign([target], value), local_names)
            case ast.arg(arg=name):
                return local_names[name]
            case ast.AST():
                fields = (getattr(node, field, None) for field in node._fields if field != "ctx")
                return type(node).__name__, [render(value, local_names) for value in fields]
            case list():
                return [render(member, local_names) for member in node]
        return node

    parts = []
    for function in pending:
        code = [function.args, *_without_docstring(function.body)]
        parts.append(render(code, _local_names(function)))
    return repr(parts)


def _local_names(function: ast.FunctionDef) -> dict[str, int]:
    """A number for each parameter and variable, in the order in which the source binds them."""
    bindings = sorted(
        (node.lineno, node.col_offset, node.arg if isinstance(node, ast.arg) else node.id)
        for node in ast.walk(function)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return {name: index for index, name in enumerate(dict.fromkeys(b[2] for b in bindings))}


def _constructors(init: ast.FunctionDef | None) -> dict[str, str]:
    """For each attribute that is a layer or a parameter, what makes it, such as `Linear`."""
    found = {}
    for node in ast.walk(init) if init else ():
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Call(func=maker)):
                made_by = getattr(maker, "attr", "") or getattr(maker, "id", "")
                if made_by[:1].isupper():
                    is_own = isinstance(maker, ast.Name) and made_by != "Conv1D"
                    found[f"self.{name}"] = "own layer" if is_own else made_by
    return found
