"""Builds small kernels from their bodies."""

import re

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator.toolchain import Parameter, compile_library

ARCHITECTURES = ("aie2", "aie2p")
DTYPES = {"bfloat16": bfloat16, "float": np.float32, "int": np.int32}


def declared(parameters):
    """The declaration that matches C parameters such as "bfloat16 *x, int n"."""
    found = re.findall(r"(\w+) (\*?)(?:restrict )?\w+(?:,|$)", parameters)
    return [Parameter(DTYPES.get(name, name), bool(star)) for name, star in found]


def build(kernels, architecture="aie2p", preamble="", flags=()):
    """Compiles {"name(parameters)": "body"} as one file, and returns the kernels by name."""
    functions = (f'extern "C" void {head} {{ {body} }}' for head, body in kernels.items())
    source = "\n".join(["#include <aie_api/aie.hpp>", preamble, *functions])
    heads = dict(head[:-1].split("(") for head in kernels)
    library = compile_library(source, architecture, list(heads), flags)
    return {name: library.kernel(name, declared(heads[name])) for name in heads}


def result(kernel, dtype, size, *inputs, **options):
    """Calls a kernel whose last parameter is its output."""
    output = np.zeros(size, dtype)
    kernel(*inputs, output, **options)
    return output
