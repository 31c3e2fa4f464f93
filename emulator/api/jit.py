"""`iron.jit`: generates a design once for each set of compile-time values, and launches it."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, Generic, NoReturn, TypeVar, get_origin

import numpy as np

from iron_analyze.emulator.api.device import attached_npu, get_current_device
from iron_analyze.emulator.api.kernels import ExternalFunction, Source, design_objects
from iron_analyze.emulator.api.program import Design
from iron_analyze.emulator.errors import DesignError, NotModelledError, refuse_options
from iron_analyze.emulator.executable import Executable
from iron_analyze.emulator.rules.outputs import TensorRole

T = TypeVar("T")

_OPTIONS = (
    "use_cache",
    "source_files",
    "aiecc_flags",
    "compile_flags",
    "include_paths",
    "object_files",
    "trace_config",
    "full_elf",
)


class CompileTime(Generic[T]):
    """Marks a parameter whose value is built into the design."""


class In:
    """Marks a tensor that the design reads."""


class Out:
    """Marks a tensor that the design writes."""


class InOut:
    """Marks a tensor that the design reads and writes."""


class _Placeholder:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        raise DesignError(
            "compile-time",
            f"{self._name}.{attribute} is read while the design is generated",
            hint="tensors exist only at launch: pass sizes as CompileTime parameters",
        )


def _cache_key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return dict, _cache_key(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), *map(_cache_key, value)
    return type(value), value if isinstance(value, Hashable) else repr(value)


class CallableDesign:
    def __init__(self, generator: Callable[..., Design], **settings: Any) -> None:
        self._generator = generator
        self._settings = settings
        self._name = generator.__name__
        self._executables: dict[Hashable, Executable] = {}
        self._tensors: list[TensorRole] = []
        self._defaults: dict[str, Any] = {}
        for name, parameter in inspect.signature(generator, eval_str=True).parameters.items():
            self._classify(name, parameter)
        self._bound = {key: value for key, value in settings.items() if key not in _OPTIONS}
        self._reject_unknown(self._bound)
        unmodelled = ("object_files", "trace_config", "full_elf")
        refuse_options("iron.jit", **{name: settings.get(name) for name in unmodelled})

    def _classify(self, name: str, parameter: inspect.Parameter) -> None:
        marker = get_origin(parameter.annotation) or parameter.annotation
        has_default = parameter.default is not parameter.empty
        if marker in (In, Out, InOut):
            self._tensors.append(TensorRole(name, marker is not In, marker is Out))
        elif marker is not CompileTime and not has_default:
            raise NotModelledError(
                f"the runtime scalar {name!r}", "annotate it as In, Out, InOut or CompileTime[T]"
            )
        elif marker is not CompileTime:
            raise DesignError("compile-time", f"{name!r} has a default, but is no CompileTime[T]")
        elif parameter.kind is parameter.KEYWORD_ONLY or has_default or name in self._settings:
            self._defaults[name] = parameter.default
        else:
            raise DesignError("compile-time", f"{name!r} must be keyword-only: put it after *")

    def _reject_unknown(self, values: dict[str, Any]) -> None:
        if unknown := sorted(values.keys() - self._defaults.keys()):
            raise DesignError(
                "compile-time",
                f"{self._name} has no CompileTime parameter {', '.join(unknown)}",
                hint="pass tensors by position",
            )

    def specialize(self, **overrides: Any) -> "CallableDesign":
        return CallableDesign(self._generator, **self._settings | overrides)

    def as_mlir(self, *_: object, **__: object) -> NoReturn:
        raise NotModelledError("MLIR or device binaries", "they need mlir-aie itself")

    def compile(self, *paths: object, **named_paths: object) -> tuple[None, None]:
        """Checks the rules and builds the kernels. Upstream's two paths have no files here."""
        if any(path is not None for path in (*paths, *named_paths.values())):
            self.as_mlir()
        self._generate(self._defaults | self._bound)
        return None, None

    def __call__(self, *tensors: object, **values: Any) -> None:
        self._reject_unknown(values)
        values = self._defaults | self._bound | values
        device = get_current_device()
        key = (attached_npu(), device.npu, device.cols, *map(_cache_key, values.values()))
        # Out of the cache while it runs: a launch that fails leaves its cores half-way.
        executable = self._executables.pop(key, None) or self._generate(values)
        executable.launch(tensors)
        if self._settings.get("use_cache", True):
            self._executables[key] = executable

    def _generate(self, values: dict[str, Any]) -> Executable:
        objects: dict[str, Source] = {}
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise DesignError("compile-time", f"{self._name} is called without {name}=")
            if isinstance(value, ExternalFunction):
                value.register(objects)
        placeholders = {role.name: _Placeholder(role.name) for role in self._tensors}
        token = design_objects.set(objects)
        try:
            design = self._generator(**placeholders, **values)
        finally:
            design_objects.reset(token)
        if not isinstance(design, Design):
            raise DesignError(
                "program",
                f"{self._name} returns {type(design).__name__}",
                hint="return Program(...).resolve_program()",
            )
        return Executable(self._name, design, objects, self._tensors)


def jit(mlir_generator: Callable[..., Design] | None = None, **settings: Any) -> Any:
    if mlir_generator is None:
        return functools.partial(jit, **settings)
    return CallableDesign(mlir_generator, **settings)
