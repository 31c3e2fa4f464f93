"""Refuses, with the matcher that `check` uses, what an operator.toml does not allow."""

import functools
import tomllib
from pathlib import Path
from typing import Any

from iron_analyze.registry import Kernel
from iron_analyze.registry.kinds import KINDS
from iron_analyze.registry.schema import read_kernels


def check_limits(op_file: str, kind: str, /, **attributes: Any) -> None:
    """Raises ValueError unless an entry of the operator.toml beside `op_file` serves these.

    `attributes` are named as in the registry. They include each one that the file limits,
    and each feature in use.
    """
    features = {name for name in KINDS[kind].features if attributes.get(name)}
    broken = [
        [
            violation.rule
            for violation in entry.violations(attributes, features, entry.devices[0], "bfloat16")
            if violation.pad_to is None
        ]
        for entry in _entries(op_file)
        if entry.kind == kind
    ]
    if all(broken):
        fewest = min(broken, key=len)
        raise ValueError(f"{Path(op_file).parent.name} {'; '.join(fewest)}")


@functools.cache
def _entries(op_file: str) -> list[Kernel]:
    path = Path(op_file).with_name("operator.toml")
    return read_kernels(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path), "bundled")
