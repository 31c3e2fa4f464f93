"""Refuses optimised kernels that need something a core does not have."""

import re

from iron_analyze.emulator.toolchain.errors import KernelCompileError
from iron_analyze.emulator.toolchain.ir import NAME, Function, Instruction, Module

_LIBM = re.compile(
    r"(a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p|b)?|powi?|sqrt|cbrt|hypot|erfc?"
    r"|[lt]gamma|floor|ceil|trunc|l{0,2}(round|rint)|roundeven|nearbyint|fmod|remainder|fma|fdim"
    r"|f(max|min)|(max|min)(num|imum|imumnum)|ldexp|frexp|modf|scalbn|ilogb|nextafter)[fl]?"
)


def check_linkage(module: Module, function: Function) -> None:
    if re.search(r"^@llvm\.global_ctors = appending global \[[1-9]", module.text, re.M):
        raise KernelCompileError(
            f"{function.name} has a global whose initialiser must run before it",
            "make the global constexpr, or set it inside the kernel",
        )
    for instruction in function:
        if refusal := _refusal(module, instruction):
            what, hint = refusal
            raise KernelCompileError(
                f"{module.place(instruction.location)}{function.name} {what}", hint
            )


def _refusal(module: Module, instruction: Instruction) -> tuple[str, str] | None:
    if instruction.opcode == "call" and not instruction.callee:
        if " asm " in instruction.body:
            return "uses inline assembly, which crashes the device's compiler", ""
        return (
            "calls through a function pointer, which is not modelled",
            "use a template or a switch",
        )
    if name := _library_function(instruction):
        if _LIBM.fullmatch(name):
            return (
                f"calls {name}, but the device has no libm",
                "use the AIE API (aie::invsqrt, aie::max, aie::to_fixed) or a polynomial",
            )
        if name in module.functions:
            return "is recursive, which a core's small stack does not allow", "use a loop"
        return (
            f"calls {name}, which is not defined",
            "a core has no C library: include the source that defines it",
        )
    for name in re.findall(rf"@{NAME}", instruction.body):
        if name in module.globals and not module.globals[name].initial:
            return (
                f"uses {name[1:]}, which is declared but not defined",
                "include the source that defines it",
            )
        if name[1:] in module.functions and name[1:] != instruction.callee:
            return (
                "takes the address of a function, which is not modelled",
                "use a template or a switch",
            )
    if instruction.opcode == "alloca" and re.search(
        r", i\d+ ", instruction.body.rpartition("]")[2]
    ):
        return "allocates a variable amount of stack", "use a fixed size"
    return None


def _library_function(instruction: Instruction) -> str:
    """The name of the function that the linker would have to find, if any."""
    if instruction.opcode == "frem":
        return "fmodf"
    name = instruction.callee
    if name.startswith("llvm."):
        # Only the header applies these to vectors.
        _, operation, *types = name.split(".")
        is_scalar_libm = _LIBM.fullmatch(operation) and not types[0].startswith("v")
        return operation + "f" * (types[0] != "f64") if is_scalar_libm else ""
    return "" if name.startswith(("iron.", "iron_modes")) else name
