"""Compiles seeded random formulas, and compares each operator with NumPy.

Any formula must compile and agree in nearly all elements; a badly conditioned one may miss a
few. Those that `check` would mark as closed unaided must also pass their generated test.

    python -m benchmarks.rowwise_random [FIRST_SEED [COUNT]]
"""

import math
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.rowwise_operators import build, failures, loaded, operation
from iron_analyze.registry import Operation
from iron_analyze.registry.formula import Formula, expand, parse
from iron_analyze.registry.kinds import DEVICES, ROLES
from iron_analyze.scaffolding.rowwise.support import closes_unaided

AGREEING = 0.98
GROUPS = 3

_FUNCTIONS = ["exp", "tanh", "erf", "sigmoid", "softplus", "silu", "gelu", "gelu_tanh", "relu"]
_STEPS = [
    *["(@ + @)", "(@ - @)", "(@ * @)"] * 4,
    *["(@ * #)", "(@ + #)", "(# - @)", "(@ / (abs(@) + 0.5))", "(# / (abs(@) + 1))"],
    *[f"{function}(@)" for function in _FUNCTIONS],
    *["log(abs(@) + 0.1)", "sqrt(abs(@))", "rsqrt(abs(@) + 0.01)", "(abs(@) ** 1.3)", "(@ ** 3)"],
    *["maximum(@, @)", "minimum(@, #)", "clamp(@, -1, 2.3)", "where(@ > #, @, @)"],
    *["where(@ <= @, #, @)", "((@ < @) * @)", "sign(@)", "floor(@ * 4)", "round(@ * 4)"],
]
_ROW_STEPS = [
    *["(@ - mean(@))", "(@ + sum(@) * 0.01)", "(@ - row_max(@))", "(@ * row_min(@))"],
    *["softmax(x + @)", "rms_norm(@, 1e-05)", "layer_norm(x + @, 1e-05)"],
]

_NUMPY = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "erf": np.vectorize(math.erf),
}
_STATISTICS = {"sum": np.sum, "mean": np.mean, "row_max": np.max, "row_min": np.min}


def random_operation(seed: int) -> Operation:
    generator = random.Random(seed)
    names = ["x", "y", "w", "w2"][: generator.choice([1, 1, 2, 3, 4])]
    steps = _STEPS + _ROW_STEPS * generator.choice([0, 2])

    def expression(depth: int) -> str:
        if not depth:
            return generator.choice(names)
        fills = {
            "@": lambda: expression(max(depth - generator.choice([1, 1, 2]), 0)),
            "#": lambda: str(round(generator.uniform(-3, 3), generator.choice([1, 4])) or 1),
        }
        return "".join(fills[c]() if c in fills else c for c in generator.choice(steps))

    while "x" not in (formula := parse(expression(generator.randint(1, 3)))).names():
        pass
    roles = {name: generator.choice(ROLES) for name in names[1:]}
    width = generator.choice([5, 32, 77, 128, 200, 1000, 17001, 33000])
    repeats = generator.choice([1, 2, 13] if width > 1000 else [1, 7, 150])
    return operation(str(formula), repeats * GROUPS, width, GROUPS, **roles)


def with_numpy(formula: Formula, operands: dict[str, np.ndarray]) -> np.ndarray:
    shape = np.broadcast_shapes(*(each.shape for each in operands.values()))
    values: dict[Formula, np.ndarray] = {}
    for part in expand(formula).parts():
        arguments = [values[argument] for argument in part.arguments]
        if not arguments:
            value = operands[part.name] if part.name else part.number
        elif part.function in _STATISTICS:
            value = _STATISTICS[part.function](arguments[0], axis=-1, keepdims=True)
        else:
            with np.errstate(all="ignore"):
                value = (_NUMPY.get(part.function) or getattr(np, part.function))(*arguments)
        values[part] = np.broadcast_to(np.asarray(value, np.float64), shape)
    return values[part]


def agreement(found: Operation, folder: Path, device: str) -> float:
    """The share of elements that are within 1 part in 128 of NumPy's, or within 0.001."""
    rows, width = found.attributes["rows"], found.attributes["width"]
    full = (rows // GROUPS, GROUPS, width)
    shapes = {"full": full, "tiled": full[1:], "row": (width,), "column": (*full[:2], 1)}
    generator = np.random.default_rng(rows + width)
    operands = {
        name: np.asarray(generator.normal(size=shapes.get(role, ())), bfloat16)
        for name, role in found.attributes["operands"].items()
    }
    with loaded(folder, device) as operator:
        actual = operator(*operands.values()).astype(np.float64)
    expected = with_numpy(parse(found.attributes["formula"]), operands)
    assert actual.shape == expected.shape
    return float(np.isclose(actual, expected, rtol=2**-7, atol=2**-10, equal_nan=True).mean())


def main(first: int = 0, count: int = 200) -> None:
    agreed = marked = broken = 0
    for seed in range(first, first + count):
        found, device = random_operation(seed), DEVICES[seed % 2]
        with tempfile.TemporaryDirectory() as name:
            folder = build(Path(name), found)
            share, promised = agreement(found, folder, device), closes_unaided(found)
            failed = failures(folder, device) if promised else []
        agreed += share >= AGREEING
        marked, broken = marked + promised, broken + bool(failed)
        if failed or share < AGREEING:
            print(f"seed {seed}: {share:.1%} agree; {found.attributes}", *failed[:1], flush=True)
    print(f"{agreed} of {count} agree with NumPy. check marks {marked}, of which {broken} fail.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
