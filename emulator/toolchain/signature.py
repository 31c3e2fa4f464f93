"""Finds a kernel's C signature, and holds it against the design's declaration."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from iron_analyze.emulator.toolchain.errors import KernelCompileError
from iron_analyze.emulator.toolchain.ir import FUNCTION, Module, split

MAX_ARGUMENTS = 64
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type")
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")


class Parameter(NamedTuple):
    """One argument as the design declares it."""

    dtype: DTypeLike
    is_array: bool


class CParameter(NamedTuple):
    """One parameter as C++ defines it. `element` is a NumPy name, or empty if there is none."""

    element: str
    is_array: bool


class Signature(NamedTuple):
    place: str
    parameters: Sequence[CParameter]


def read_signatures(module: Module, symbols: Sequence[str], file: str) -> dict[str, Signature]:
    defined = {
        name: match[1]
        for _, name, _, attributes, _ in FUNCTION.findall(module.text)
        if (match := re.search(r"!dbg (!\d+)", attributes))
    }
    for symbol in symbols:
        if symbol not in defined:
            raise _missing(module, defined, symbol, file)
    return {symbol: _signature(module, symbol, defined[symbol]) for symbol in symbols}


def check_declaration(name: str, signature: Signature, declared: Sequence[Parameter]) -> None:
    hint = "the device links kernels by name alone, so make arg_types and the C function agree"
    if len(declared) != len(signature.parameters):
        raise KernelCompileError(
            f"{signature.place}{name} takes {len(signature.parameters)} arguments, "
            f"but the design declares {len(declared)}",
            hint,
        )
    for number, (actual, (dtype, is_array)) in enumerate(
        zip(signature.parameters, declared, strict=True), 1
    ):
        expected = CParameter(np.dtype(dtype).name, is_array)
        if not _agrees(actual, expected):
            raise KernelCompileError(
                f"{signature.place}argument {number} of {name} is {_describe(actual)}, "
                f"but the design declares {_describe(expected)}",
                hint,
            )


def _agrees(actual: CParameter, declared: CParameter) -> bool:
    if actual.is_array != declared.is_array:
        return False
    # A pointer to void or to a structure says nothing of its elements. Scalars of one width
    # travel alike whatever their sign.
    if actual.is_array:
        return actual.element in ("", declared.element)
    return actual.element.removeprefix("u") == declared.element.removeprefix("u")


def _describe(parameter: CParameter) -> str:
    return (
        f"{'an array of' if parameter.is_array else 'a scalar'} {parameter.element or 'any type'}"
    )


def _missing(module: Module, defined: dict[str, str], symbol: str, file: str) -> KernelCompileError:
    for node in defined.values():
        if module.field(node, "name") == symbol:
            return KernelCompileError(
                f"{_place(module, node)}{symbol} has C++ linkage, so the design cannot link to it",
                'define it inside extern "C" { ... }, and not as static',
            )
    exported = [name for name in defined if not name.startswith(("_", "iron_", '"'))]
    return KernelCompileError(
        f'{file} defines no extern "C" function named {symbol}',
        f"it defines {', '.join(exported) or 'none'}",
    )


def _place(module: Module, subprogram: str) -> str:
    file = re.split(r"[/\\]", module.field(module.field(subprogram, "file"), "filename"))[-1]
    return f"{file}:{module.field(subprogram, 'line')}: "


def _signature(module: Module, name: str, subprogram: str) -> Signature:
    types = module.metadata[module.field(module.field(subprogram, "type"), "types")]
    result, *nodes = split(types[2:-1])
    place = _place(module, subprogram)
    parameters = [_parameter(module, node) for node in nodes]
    if result != "null":
        raise KernelCompileError(f"{place}{name} returns a value, but a kernel must return void")
    if len(nodes) > MAX_ARGUMENTS or CParameter("", False) in parameters:
        raise KernelCompileError(
            f"{place}{name} must take at most {MAX_ARGUMENTS} arguments, each a pointer or a number"
        )
    return Signature(place, parameters)


def _parameter(module: Module, node: str) -> CParameter:
    node = _without_aliases(module, node)
    is_array = module.field(node, "tag") in _POINTERS
    if is_array:
        node = _without_aliases(module, module.field(node, "baseType"))
    if module.field(node, "tag") == "DW_TAG_enumeration_type":
        node = _without_aliases(module, module.field(node, "baseType"))
    encoding = module.field(node, "encoding").removeprefix("DW_ATE_").removesuffix("_char")
    if module.field(node, "name") == "__bf16":
        return CParameter("bfloat16", is_array)
    family = {"signed": "int", "unsigned": "uint", "float": "float"}.get(encoding)
    element = (
        f"{family}{module.field(node, 'size')}" if family else "bool" * (encoding == "boolean")
    )
    return CParameter(element, is_array)


def _without_aliases(module: Module, node: str) -> str:
    while module.field(node, "tag") in _ALIASES:
        node = module.field(node, "baseType")
    return node
