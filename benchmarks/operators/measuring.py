"""A benchmark case, and the figures that running it on the emulator gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from iron_analyze.emulator.devices import NPUS
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.timing import RATES
from iron_analyze.operators.common.host import record_copies
from iron_analyze.operators.common.testing import RELATIVE_L2, assert_close, cosine, relative_error

#: Multiply-adds per core and cycle: of the matrix unit in each format, and lane by lane.
PEAK_MACS = {
    "npu1": {"bf16": 128, "bfp16": 128, "lanes": 16},
    "npu2": {"bf16": 64, "bfp16": 512, "lanes": 32},
}


@dataclass(frozen=True)
class Work:
    """`run` is the call that is measured. It returns an array, or a tuple, like `expected`."""

    run: Callable[[], Any]
    expected: Any
    #: Each operand and result once, whatever the design really moves.
    bytes: int
    #: Those that the definition needs, without padding.
    macs: int = 0
    unit: str = "bf16"
    relative_l2: float = RELATIVE_L2


@dataclass(frozen=True)
class Case:
    """`prepare` makes the operands, packs the weights and computes the reference."""

    operator: str
    shape: str
    prepare: Callable[[], Work]


@dataclass(frozen=True)
class Result:
    error: float
    cosine: float
    l1_bytes: int
    #: Launches and the host's copies included.
    seconds: float
    launch_s: float
    roofline_s: float
    bound: str
    vector_share: float

    @property
    def roofline_share(self) -> float:
        return self.roofline_s / (self.seconds - self.launch_s)


def measure(work: Work, device: str) -> Result:
    """Call it inside `emulate(device)`. Raises AssertionError if the result is wrong."""
    with record_launches() as launches, record_copies() as copies:
        actual = work.run()
    pairs = list(zip(_arrays(actual), _arrays(work.expected), strict=True))
    for pair in pairs:
        assert_close(*pair, work.relative_l2)
    rates = RATES[device]
    peak = NPUS[device].cores * PEAK_MACS[device][work.unit] * rates.clock_hz
    roofline = {"memory": work.bytes / rates.dram_bytes_per_s, "compute": work.macs / peak}
    cores = [core for launch in launches for core in launch.cores]
    copying_s = sum(copies) / rates.dram_bytes_per_s
    return Result(
        error=max(relative_error(*pair) for pair in pairs),
        cosine=min(cosine(*pair) for pair in pairs),
        l1_bytes=max(core.l1_bytes for core in cores),
        seconds=sum(launch.modelled.seconds for launch in launches) + copying_s,
        launch_s=sum(launch.modelled.launch_s for launch in launches),
        roofline_s=max(roofline.values()),
        bound=max(roofline, key=roofline.__getitem__),
        vector_share=sum(core.vector_cycles for core in cores) / sum(core.cycles for core in cores),
    )


def _arrays(result: Any) -> list[np.ndarray]:
    return [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]
