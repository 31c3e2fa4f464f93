"""Declarations of the C++ functions that workers call."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iron_analyze.emulator.api.arrays import ArrayType, array_type, is_array_type, scalar_type
from iron_analyze.emulator.api.statements import Call, Operand
from iron_analyze.emulator.api.tracing import BodyTrace, active_body
from iron_analyze.emulator.api.values import INDEX, LocalArray, Scalar, register_of
from iron_analyze.emulator.errors import DesignError, caller, refuse_options


class Source(NamedTuple):
    """What an object file is built from. `code` is a file, or the C++ itself."""

    code: Path | str
    flags: tuple[str, ...]
    include_dirs: tuple[str, ...]


# The object files of the design that is being generated, by name.
design_objects: ContextVar[dict[str, Source] | None] = ContextVar("objects", default=None)


class Kernel:
    def __init__(
        self,
        name: str,
        object_file_name: str,
        arg_types: Sequence[Any] | None = None,
        *,
        link_with_mode: str | None = None,
    ) -> None:
        refuse_options("Kernel", link_with_mode=link_with_mode)
        self.name = self.symbol = name
        self.object_file_name = object_file_name
        self._arg_types = list(arg_types or [])
        self.parameters = [
            array_type(each) if is_array_type(each) else scalar_type(each)
            for each in self._arg_types
        ]
        self.location = caller()

    def arg_types(self) -> list[Any]:
        return self._arg_types.copy()

    def arg_shape(self, arg_index: int = 0) -> tuple[int, ...]:
        return array_type(self._arg_types[arg_index]).shape

    def arg_dtype(self, arg_index: int = 0) -> np.dtype[Any]:
        return array_type(self._arg_types[arg_index]).dtype

    def tile_size(self, arg_index: int = 0) -> int:
        return self.arg_shape(arg_index)[0]

    def __call__(self, *arguments: object) -> None:
        trace = active_body(f"calling {self.symbol}")
        trace.require_argument(self, f"the kernel {self.symbol}")
        if len(arguments) != len(self.parameters):
            raise DesignError(
                "kernel-arguments",
                f"{self.symbol} is given {len(arguments)} arguments; "
                f"{self.location} declares {len(self.parameters)}",
            )
        trace.emit(Call(self, [self._operand(trace, *each) for each in enumerate(arguments)]))

    def _operand(self, trace: BodyTrace, position: int, argument: object) -> Operand:
        parameter = self.parameters[position]
        role = f"argument {position + 1} of {self.symbol}"
        if not isinstance(parameter, ArrayType):
            if isinstance(argument, Scalar) and argument.dtype == INDEX and parameter.kind in "iu":
                return Operand(argument.read(trace))
            return Operand(register_of(argument, parameter, role))
        found = type(argument).__name__
        if isinstance(argument, LocalArray):
            if parameter in (argument.type, ArrayType((argument.type.size,), argument.type.dtype)):
                return argument.operand(trace)
            found = str(argument.type)
        raise DesignError(
            "kernel-arguments", f"{role} is {found}; {self.location} declares {parameter}"
        )


class ExternalFunction(Kernel):
    def __init__(
        self,
        name: str,
        object_file_name: str | None = None,
        source_file: str | Path | None = None,
        source_string: str | None = None,
        arg_types: Sequence[Any] | None = None,
        include_dirs: Sequence[str | Path] | None = None,
        compile_flags: Sequence[str] | None = None,
        *,
        symbol_prefix: str | None = None,
        use_chess: bool = False,
        inline: bool = False,
    ) -> None:
        refuse_options("ExternalFunction", use_chess=bool(use_chess), inline=bool(inline))
        prefixed = f"{symbol_prefix}_{name}" if symbol_prefix else name
        super().__init__(prefixed, object_file_name or f"{prefixed}.o", arg_types)
        self.symbol = name
        code = source_string if source_file is None else Path(source_file).absolute()
        if code is None:
            raise DesignError("link", f"{name} needs source_file or source_string")
        folders = tuple(str(Path(folder).absolute()) for folder in include_dirs or ())
        self.source = Source(code, tuple(compile_flags or ()), folders)
        if (objects := design_objects.get()) is not None:
            self.register(objects)

    def register(self, objects: dict[str, Source]) -> None:
        if objects.setdefault(self.object_file_name, self.source) != self.source:
            raise DesignError(
                "link",
                f"{self.object_file_name} is built from two different sources or sets of flags",
                self.location,
                hint="give each variant its own symbol_prefix",
            )
