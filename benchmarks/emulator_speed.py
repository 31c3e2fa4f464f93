"""Times the emulator: `python benchmarks/emulator_speed.py`.

Each figure is the median of five runs, in wall time and then in CPU time. A first launch includes
generating, checking and scheduling the design; its kernel is already compiled.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator.api.tensors import Tensor
from iron_analyze.emulator.session import emulate

RUNS = 5
SCALE = Path(__file__).parents[1] / "tests" / "emulator" / "scale"
MATMUL = Path(__file__).with_name("emulator_matmul")


def clocks() -> np.ndarray[Any, Any]:
    used = os.times()
    children = used.children_user + used.children_system
    return np.array([time.perf_counter(), time.process_time() + children])


def timed(action: Callable[[], object]) -> list[float]:
    """Wall and CPU seconds."""
    samples = []
    for _ in range(RUNS):
        start = clocks()
        action()
        samples.append(clocks() - start)
    return [median(column) for column in zip(*samples, strict=True)]


def show(name: str, figures: list[float], unit: str, target: str) -> None:
    wall, cpu = figures
    print(f"{name:37} {wall:7.2f} {unit:6} CPU {cpu:7.2f}  {target}".rstrip())


def time_command(scratch: Path) -> None:
    folder = shutil.copytree(SCALE, scratch / "scale")

    def test(cache: str) -> None:
        command = [sys.executable, "-m", "iron_analyze", "test", str(folder)]
        environment = os.environ | {"IRON_ANALYZE_CACHE": cache}
        subprocess.run(command, env=environment, check=True, capture_output=True)

    def edit_and_test() -> None:
        with (folder / "kernel.cc").open("a") as kernel:
            kernel.write("// An edit, so that the kernel is compiled again.\n")
        test(warm)

    show("test, empty cache", timed(lambda: test(tempfile.mkdtemp(dir=scratch))), "s", "")
    test(warm := str(scratch / "cache"))
    show("test, new kernel", timed(edit_and_test), "s", "target under 5")
    show("test, repeated", timed(lambda: test(warm)), "s", "target under 1.5")


def time_design(
    name: str, design: Any, tensors: list[Tensor], work: float, unit: str, target: int
) -> None:
    design(*tensors)
    launches = {"first": lambda: design.specialize()(*tensors), "later": partial(design, *tensors)}
    for which, launch in launches.items():
        rates = [work / seconds for seconds in timed(launch)]
        show(f"{name}, {which} launch", rates, unit, f"target {target}")


def random_tensor(*shape: int) -> Tensor:
    values = np.random.default_rng(shape).integers(-4, 5, shape)
    return Tensor(values.astype(bfloat16), bfloat16)


def time_elementwise(size: int) -> None:
    design = runpy.run_path(str(SCALE / "design.py"))["scale"].specialize(size=size, factor=3.0)
    x, y = random_tensor(size), Tensor((size,), bfloat16)
    time_design(f"elementwise {size:,}", design, [x, y], size / 1e6, "M/s", 50)
    np.testing.assert_array_equal(np.asarray(y, np.float32), 3 * np.asarray(x, np.float32))


def time_matmul(size: int, tile: int) -> None:
    design = runpy.run_path(str(MATMUL / "design.py"))["matmul"].specialize(size=size, tile=tile)
    a, c = random_tensor(size, size), Tensor((size, size), np.float32)
    b = Tensor(a.numpy()[::-1], bfloat16)
    time_design(f"mmul {size}^3, tile {tile}", design, [a, b, c], size**3 / 1e9, "GMAC/s", 1)
    np.testing.assert_array_equal(c.numpy(), np.asarray(a, np.float32) @ np.asarray(b, np.float32))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        time_command(Path(scratch))
    with emulate("npu2"):
        for size in (2**16, 2**20, 2**24):
            time_elementwise(size)
        for size, tile in ((256, 32), (1024, 32), (1024, 64)):
            time_matmul(size, tile)


if __name__ == "__main__":
    main()
