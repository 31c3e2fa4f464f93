"""Lays the stand-ins out under the module names of mlir-aie."""

import functools
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from iron_analyze.emulator.api import arrays, controlflow, device, fifos, jit, taps, tensors
from iron_analyze.emulator.api.buffers import Buffer, WorkerRuntimeBarrier
from iron_analyze.emulator.api.kernels import ExternalFunction, Kernel
from iron_analyze.emulator.api.program import Program
from iron_analyze.emulator.api.runtime import Runtime
from iron_analyze.emulator.api.transfers import RuntimeData, TaskGroup
from iron_analyze.emulator.api.workers import Worker
from iron_analyze.emulator.errors import NotModelledError

_INCLUDE_FOLDER = Path(__file__).parents[1] / "include"
_PORTABLE_HINT = "docs/emulator.md lists the part of aie.iron that it does"


def _named(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


def _taken(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


class _NotModelled:
    """Can be imported, so that a file which merely mentions it still runs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise NotModelledError(self._name, _PORTABLE_HINT)

    def __getattr__(self, attribute: str) -> "_NotModelled":
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return _NotModelled(f"{self._name}.{attribute}")


_UNMODELLED = (
    "Acquire Bd BdIteration CascadeFlow CompilableDesign DmaChannel Flow Lock PacketDest "
    "PacketFlow PadDims Release ScratchpadParameter Task TileDma algorithms compile_context "
    "compileconfig get_compile_arg kernels set_tensor_class sync_parameters"
)
_HOST = {
    **_taken(tensors, "arange full ones rand randint zeros zeros_like"),
    **_named(arrays.ceildiv, device.get_current_device, device.set_current_device),
    "tensor": tensors.Tensor,
    "ensure_current_device": device.get_current_device,
}
_IRON_MODULES = {
    "buffer": _named(Buffer),
    "dataflow": _taken(fifos, "ObjectFifo ObjectFifoHandle StreamDims"),
    "dtype": _named(arrays.str_to_dtype),
    "kernel": _named(ExternalFunction, Kernel),
    "program": _named(Program),
    "runtime": _named(Runtime, RuntimeData, TaskGroup),
    "worker": _named(Worker, WorkerRuntimeBarrier),
}
_EXPORTS: dict[str, dict[str, Any]] = {
    "aie": {},
    "aie.helpers": {},
    "aie.helpers.dialects": {},
    "aie.helpers.dialects.scf": {**_taken(controlflow, "if_ else_"), "_for": controlflow.range_},
    "aie.helpers.taplib": _taken(taps, "TensorAccessPattern TensorAccessSequence TensorTiler2D"),
    "aie.helpers.taplib.tap": _named(taps.TensorAccessPattern),
    "aie.helpers.taplib.tensortiler2d": _named(taps.TensorTiler2D),
    "aie.helpers.util": _taken(arrays, "np_ndarray_type_get_dtype np_ndarray_type_get_shape"),
    "aie.iron": {
        **{name: _NotModelled(f"aie.iron.{name}") for name in _UNMODELLED.split()},
        **{name: member for module in _IRON_MODULES.values() for name, member in module.items()},
        **_taken(jit, "CallableDesign CompileTime In InOut Out jit"),
        **_HOST,
    },
    **{f"aie.iron.{name}": members for name, members in _IRON_MODULES.items()},
    "aie.iron.controlflow": _named(controlflow.range_),
    "aie.iron.device": {
        **_taken(device, "AnyComputeTile AnyMemTile AnyShimTile Device Tile from_name"),
        **device.DEVICE_CLASSES,
    },
    "aie.utils": _HOST,
    "aie.utils.compile": _named(device.resolve_target_arch),
    "aie.utils.compile.utils": _named(device.resolve_target_arch),
    "aie.utils.config": {"cxx_header_path": lambda: str(_INCLUDE_FOLDER)},
}


def _refuse_name(module: str, name: str) -> NoReturn:
    raise AttributeError(str(NotModelledError(f"{module}.{name}", _PORTABLE_HINT)))


@functools.cache
def stand_in_modules() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}
    for name, members in _EXPORTS.items():
        modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(modules[name]).update(members, __getattr__=functools.partial(_refuse_name, name))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


class RefuseOtherModules:
    """An import finder that explains a missing part of `aie`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("aie."):
            # With name=, `from aie.iron import x` would swap this message for Python's own.
            raise ModuleNotFoundError(str(NotModelledError(name, _PORTABLE_HINT)))
