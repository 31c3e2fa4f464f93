"""What a traced worker body holds in place of numbers and arrays."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.emulator.api.arrays import Typed, is_integer
from iron_analyze.emulator.api.statements import Compute, ElementAccess, Operand
from iron_analyze.emulator.api.tracing import BodyTrace, active_body
from iron_analyze.emulator.errors import DesignError, NotModelledError

# MLIR's index type. The byte order keeps it apart from an int64 that is read from memory.
INDEX = np.dtype(np.int64).newbyteorder()
BOOLEAN = np.dtype(bool)


def type_name(dtype: np.dtype[Any]) -> str:
    return "a loop index" if dtype == INDEX else dtype.name


class Opaque:
    """A number that only the device knows, so Python can decide nothing by it."""

    def _refuse(self, *_: object) -> NoReturn:
        raise DesignError(
            "traced-value",
            "Python uses a value that is known only on the device: the function is traced once, "
            "so `if`, `range`, list indices and `int` cannot depend on it",
            hint="use range_ and if_ in a worker, or a Python number captured by closure",
        )

    __bool__ = __index__ = __int__ = __float__ = __hash__ = _refuse


class Scoped:
    """A register that is valid inside the loop or branch that set it."""

    def __init__(self) -> None:
        trace = active_body("a device value")
        self.register = trace.new_register()
        self._block = trace.open_blocks[-1]

    def read(self, trace: BodyTrace) -> int:
        if not any(block is self._block for block in trace.open_blocks):
            raise DesignError(
                "scope",
                "a value is used outside the range_ or if_ that made it",
                hint="keep state between iterations in a Buffer",
            )
        trace.registers_read.add(self.register)
        return self.register


def _quotient(left: Any, right: Any) -> Any:
    if not is_integer(left):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> Any:
    return left - right * _quotient(left, right)


def convert(value: Any, dtype: np.dtype[Any]) -> Any:
    """Integers wrap as the device's do, and stay Python's for speed."""
    if dtype.kind not in "iu":
        return dtype.type(value)
    span = 1 << 8 * dtype.itemsize
    lowest = -span // 2 if dtype.kind == "i" else 0
    return (int(value) - lowest) % span + lowest


def _operator(
    function: Callable[[Any, Any], Any], *, reflected: bool = False, compares: bool = False
) -> Callable[[Any, Any], Any]:
    def trace_operation(self: "Scalar", other: Any) -> "Scalar":
        trace = active_body("arithmetic on a device value")
        if self.dtype == bfloat16 and not compares:
            raise NotModelledError("bfloat16 arithmetic in a worker body", "do it in a kernel")
        operands = [self.read(trace), register_of(other, self.dtype, "the other operand")]
        result = Scalar(BOOLEAN if compares else self.dtype)

        def evaluate(left: Any, right: Any) -> Any:
            return convert(function(left, right), result.dtype)

        trace.emit(Compute(result.register, evaluate, *operands[:: -1 if reflected else 1]))
        return result

    return trace_operation


class Scalar(Opaque, Scoped):
    # Makes a NumPy scalar on the left of an operator defer to the reflected method.
    __array_ufunc__ = None

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self.dtype = dtype

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __sub__ = _operator(operator.sub)
    __rsub__ = _operator(operator.sub, reflected=True)
    __truediv__ = _operator(_quotient)
    __floordiv__ = _operator(operator.floordiv)
    __mod__ = _operator(_remainder)
    __eq__ = _operator(operator.eq, compares=True)
    __ne__ = _operator(operator.ne, compares=True)
    __lt__ = _operator(operator.lt, compares=True)
    __le__ = _operator(operator.le, compares=True)
    __gt__ = _operator(operator.gt, compares=True)
    __ge__ = _operator(operator.ge, compares=True)
    __hash__ = Opaque._refuse


def register_of(value: object, dtype: np.dtype[Any], role: str) -> int:
    """The register that holds `value`, a device value or a Python number, as `dtype`."""
    trace = active_body(role)
    if isinstance(value, Scalar):
        if value.dtype == dtype:
            return value.read(trace)
        found = type_name(value.dtype)
    elif isinstance(value, int) or (isinstance(value, float) and dtype.kind not in "iub"):
        converted = convert(value, dtype)
        # MLIR's integers have no sign, so either reading of the bits is a fit.
        if dtype.kind not in "iu" or value in (converted, converted % (1 << 8 * dtype.itemsize)):
            return trace.new_register(converted)
        found = str(value)
    else:
        found = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    raise DesignError(
        "type",
        f"{role} is {found}, which cannot stand for {type_name(dtype)}",
        hint="constants must be Python's own int or float" if isinstance(value, np.generic) else "",
    )


def index_register(value: Any, role: str) -> int:
    """Any integer serves as an index or a loop bound."""
    if isinstance(value, Scalar) and value.dtype.kind in "iu":
        return value.read(active_body(role))
    return register_of(int(value) if is_integer(value) else value, INDEX, role)


class LocalArray(Typed):
    """An array in a core's memory: a FIFO's object or a Buffer."""

    def operand(self, trace: BodyTrace) -> Operand:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Scalar:
        element = Scalar(self.type.dtype)
        self._access(index, element.register, is_store=False)
        return element

    def __setitem__(self, index: Any, value: Any) -> None:
        self._access(index, register_of(value, self.type.dtype, "the value stored"), is_store=True)

    def __iter__(self) -> NoReturn:
        raise DesignError(
            "type",
            "an array on the device cannot be unpacked or iterated",
            hint="acquire(1) returns the object itself, not a list",
        )

    def _access(self, index: Any, register: int, *, is_store: bool) -> None:
        trace = active_body("indexing an array")
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(self.shape) or any(isinstance(i, slice) for i in indices):
            raise NotModelledError(
                "a view of part of an array", "pass the whole array and an offset to the kernel"
            )
        registers = [index_register(each, "an index") for each in indices]
        trace.emit(ElementAccess(self.operand(trace), registers, register, is_store))
