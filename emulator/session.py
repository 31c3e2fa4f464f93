"""Puts the emulator in the place of mlir-aie, for the length of a block."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from iron_analyze.emulator.api.device import Target, swap_target
from iron_analyze.emulator.api.modules import RefuseOtherModules, stand_in_modules
from iron_analyze.emulator.devices import DEFAULT_NPU, NPUS
from iron_analyze.emulator.errors import EmulatorError


def _take_aie_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "aie"]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def emulate(device: str = DEFAULT_NPU) -> Iterator[None]:
    """Inside the block, `import aie.iron` gives the emulator, with `device` attached.

    Blocks may nest. A design imported in one block serves later ones too, on either device.
    """
    if device not in NPUS:
        raise EmulatorError(f"unknown device {device!r}", f"choose from {', '.join(NPUS)}")
    outer_modules = _take_aie_modules()
    outer_target = swap_target(Target(NPUS[device]))
    sys.modules.update(stand_in_modules())
    sys.meta_path.append(RefuseOtherModules)
    try:
        yield
    finally:
        sys.meta_path.remove(RefuseOtherModules)
        swap_target(outer_target)
        _take_aie_modules()
        sys.modules.update(outer_modules)
