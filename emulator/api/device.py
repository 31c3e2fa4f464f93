"""Devices and tiles: `aie.iron.device`."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from iron_analyze.emulator.devices import CORE, CORE_ROWS, DEFAULT_NPU, MEMORY, NPUS, SHIM, Npu
from iron_analyze.emulator.devices import TileLimits as TileType
from iron_analyze.emulator.errors import DesignError, NotModelledError


class AIEArch(IntEnum):
    AIE2 = 2
    AIE2p = 3


class Device:
    npu: ClassVar[Npu]
    cols: ClassVar[int]
    rows = CORE_ROWS.stop

    @property
    def arch(self) -> AIEArch:
        return AIEArch.AIE2 if self.npu.architecture == "aie2" else AIEArch.AIE2p


def _class_name(npu: Npu, columns: int) -> str:
    return npu.name.upper() + ("" if columns == npu.columns else f"Col{columns}")


# As upstream, a narrow device is no subclass of the full one.
DEVICE_CLASSES: dict[str, type[Device]] = {
    _class_name(npu, cols): type(_class_name(npu, cols), (Device,), {"npu": npu, "cols": cols})
    for npu in NPUS.values()
    for cols in range(1, npu.columns + 1)
}


def from_name(name: str, *, n_cols: int | None = 1) -> Device:
    npu = NPUS.get("npu1" if name.lower() == "npu" else name.lower())
    if npu is None:
        raise NotModelledError(f"the device {name!r}", f"choose from {', '.join(NPUS)}")
    columns = npu.columns if n_cols is None else n_cols
    if not 1 <= columns <= npu.columns:
        raise DesignError("device", f"n_cols is {columns}; {npu.name} has 1 to {npu.columns}")
    return DEVICE_CLASSES[_class_name(npu, columns)]()


def require_device(device: object) -> Device:
    if not isinstance(device, Device):
        raise DesignError(
            "device", f"{device!r} is not a device object", hint="use iron.get_current_device()"
        )
    return device


@dataclass(frozen=True)
class Target:
    """The NPU that the emulated machine has, and the device that designs are built for."""

    attached: Npu
    selected: Device | None = None


_target = Target(NPUS[DEFAULT_NPU])


def swap_target(target: Target) -> Target:
    global _target
    previous, _target = _target, target
    return previous


def attached_npu() -> Npu:
    return _target.attached


def get_current_device(*, probe_runtime: bool = True) -> Device:
    return _target.selected or from_name(_target.attached.name, n_cols=None)


def set_current_device(device: Device | None) -> None:
    swap_target(Target(_target.attached, None if device is None else require_device(device)))


def resolve_target_arch(device: Device | None = None) -> str:
    return (device or get_current_device()).npu.architecture


class Tile:
    def __init__(
        self,
        col: int | None = None,
        row: int | None = None,
        *,
        tile_type: TileType | None = None,
        allocation_scheme: str | None = None,
    ) -> None:
        self.col = col
        self.row = row
        self.tile_type = tile_type
        self.allocation_scheme = allocation_scheme


AnyShimTile = Tile(tile_type=SHIM)
AnyMemTile = Tile(tile_type=MEMORY)
AnyComputeTile = Tile(tile_type=CORE)
