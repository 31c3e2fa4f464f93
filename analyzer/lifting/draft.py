"""What the writer of one kind of operation hands back."""

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from iron_analyze.lifting.lifter import LIBRARIES, Lifter
from iron_analyze.scaffolding.rendering import render


@dataclass
class Draft:
    """`code` defines `reference`. `lifter` holds what that calls; it is empty if nothing is."""

    operands: Sequence[str]
    code: str
    lifter: Lifter = field(default_factory=Lifter)

    def definitions(self) -> str:
        constants = "\n".join(f"{name} = {text}" for name, text in self.lifter.constants.items())
        helpers = [ast.unparse(tree) for tree in reversed(self.lifter.functions.values())]
        return "\n\n\n".join(filter(None, [constants, self.code.strip(), *helpers])) + "\n"

    def load(self) -> Callable[..., Any]:
        scope: dict[str, Any] = {name: library for library, name in LIBRARIES.items()}
        exec(self.definitions(), scope)
        function: Callable[..., Any] = scope["reference"]
        return function

    def agrees_with(self, other: "Draft", operands: Sequence[torch.Tensor]) -> bool:
        """Whether both give one result in float64, and this leaves its operands as they were."""
        copies = [operand.clone() for operand in operands]
        try:
            found = self.load()(*copies)
            expected = other.load()(*operands)
            torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-9, equal_nan=True)
        except Exception:
            return False
        return all(map(torch.equal, copies, operands))


def from_template(
    name: str, operands: Sequence[str], lifter: Lifter | None = None, /, **context: Any
) -> Draft:
    code = render(f"reference/{name}.py.jinja", operands=operands, **context)
    return Draft(operands, code, lifter or Lifter())


def samples(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    """Seeded, and wide enough to reach the clamps of activations."""
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randn(math.prod(s), generator=generator, dtype=torch.float64) for s in shapes]
    return [3 * row.reshape(shape) for row, shape in zip(rows, shapes, strict=True)]


def call_text(function: ast.FunctionDef, values: dict[str, str]) -> str:
    """A call that gives each parameter its entry of `values`, if it has one."""
    names = [a.arg for a in [*function.args.args, *function.args.kwonlyargs] if a.arg in values]
    leading = [a.arg for a in function.args.args]
    count = next((i for i, name in enumerate(leading) if name not in values), len(leading))
    count = min(count, 4)
    words = [
        values[name] if i < count else f"{name}={values[name]}" for i, name in enumerate(names)
    ]
    return f"{function.name}({', '.join(words)})"
