"""Where a piece of source comes from, and under which licence."""

import re
from dataclasses import dataclass

_LICENCES = {"transformers": "Apache-2.0", "torch": "BSD-3-Clause"}
_STATED = {"Apache License, Version 2.0": "Apache-2.0", "MIT License": "MIT"}
_HEADER_LINES = 30


@dataclass(frozen=True)
class Credit:
    #: A package and its version, or words for a model's own code.
    project: str
    file: str
    licence: str
    copyright: str

    def __str__(self) -> str:
        return f"{self.file} of {self.project}, licence {self.licence}"


def credit_for(package: str | None, version: str, file: str, text: str) -> Credit:
    """`package` is None for a model's own code, whose licence only its header can tell."""
    header = "\n".join(text.split("\n", _HEADER_LINES)[:_HEADER_LINES])
    holders = re.findall(r"^#\s*(Copyright\b.{0,200})", header, re.MULTILINE)
    notice = " ".join(f"{holder.strip().rstrip('.')}." for holder in holders)
    if package is not None:
        return Credit(f"{package} {version}", file, _LICENCES[package], notice)
    stated = re.findall(r"SPDX-License-Identifier: *([\w.+-]{1,40})", header)
    stated += [licence for words, licence in _STATED.items() if words in header]
    licence = stated[0] if stated else "not stated in the file (see the model's page)"
    return Credit("the model's own code", file, licence, notice)
