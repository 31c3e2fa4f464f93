"""Unpacking quantised weights, which the config asks for and no layer of the model does."""

import re

from iron_analyze.lifting.draft import Draft, from_template
from iron_analyze.lifting.functions import UnliftableError
from iron_analyze.registry import Operation
from iron_analyze.scaffolding.rendering import render

_FAMILIES = {
    "fp8_e4m3": "e4m3fn",
    "mxfp8": "e4m3fn",
    "fp8_e5m2": "e5m2",
    "mxfp4": "e2m1",
    "nvfp4": "e2m1",
}


def reference(operation: Operation) -> Draft:
    attributes = operation.attributes
    operands = ["codes", "scales", *["zeros"] * bool(attributes["zero_point"])]
    return from_template("dequantize", operands, family=_family(operation), a=attributes)


def comparison(operation: Operation) -> str:
    family, attributes = _family(operation), operation.attributes
    if family == "int" and attributes["bits"] not in (2, 4, 8):
        raise UnliftableError(f"transformers does not unpack codes of {attributes['bits']} bits")
    return render("reference/test/dequantize.py.jinja", family=family, a=attributes)


def _family(operation: Operation) -> str:
    name = operation.attributes["format"]
    if re.fullmatch(r"int[1-8]", name):
        return "int"
    if name not in _FAMILIES:
        raise UnliftableError(f"the values of {name} codes are defined by another library")
    return _FAMILIES[name]
