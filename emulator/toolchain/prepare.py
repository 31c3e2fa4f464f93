"""Readies a kernel's unoptimised IR for the optimiser.

The header's marks become calls that the optimiser can reason about, and every function is
folded into the kernels that use it, so that each pointer can be traced to its buffer.
"""

import itertools
import re
from collections.abc import Collection

from iron_analyze.emulator.toolchain.ir import FUNCTION, NAME, Module, split, typed, unescape
from iron_analyze.emulator.toolchain.loop_promises import check_loop_promises

WORK = "iron.work"
"""Prefix of `T work(T value, unit, count, multiply_adds)`, which returns the value."""
REQUIRE = "iron.require"
"""`require(holds, message, found)` stops the kernel with `messages[message]`."""
NARROW = "iron_narrow"

_MARK = re.compile(
    r'^  call void asm (?:sideeffect )?"iron\.(work|require) ?([^"]*)", "[^"]*"'
    r"\((.*)\) #\d+(, !dbg !\d+)?.*$",
    re.M,
)
_LINKAGE = (
    r"(?:(?:linkonce_odr|linkonce|weak_odr|weak|available_externally|internal|dso_local|hidden) )*"
)
_UNUSED_DEBUG_FIELDS = re.compile(
    r", (?:imports|enums|retainedTypes|retainedNodes|templateParams|declaration): !\d+"
)


def prepare(module: Module, symbols: Collection[str]) -> tuple[str, list[str]]:
    """Returns the new IR, and the messages that its requirements refer to."""
    messages: list[str] = []
    text = re.sub(r"\n +#dbg_.*", "", module.text)
    text = FUNCTION.sub(
        lambda match: check_loop_promises(match[0], module, REQUIRE, messages), text
    )
    text = _replace_marks(text, messages)
    # The hints that carried the loop promises must not make the host vectorise anything.
    text = re.sub(r'!"llvm\.loop\.(vectorize|interleave)', r'!"iron.loop.\1', text)
    text = _UNUSED_DEBUG_FIELDS.sub("", text)
    return _fold_into(text, {*symbols, NARROW}), messages


def _replace_marks(text: str, messages: list[str]) -> str:
    work_functions: dict[str, str] = {}
    numbers = itertools.count()

    def replace(match: re.Match[str]) -> str:
        kind, message, operands, location = match.groups("")
        if kind == "require":
            messages.append(unescape(message))
            number = len(messages) - 1
            return f"  call void @{REQUIRE}({operands}, i32 {number}, i32 0) nomerge{location}"
        destination, value, *cost = split(operands)
        type_ = typed(value)[0]
        function = work_functions.setdefault(type_, f"{WORK}.{len(work_functions)}")
        result = f"%iron.marked.{next(numbers)}"
        return (
            f"  {result} = call {type_} @{function}({value}, {', '.join(cost)}){location}\n"
            f"  store {type_} {result}, ptr {typed(destination)[1]}, align 1"
        )

    text = _MARK.sub(replace, text)
    declarations = [
        f"declare void @{REQUIRE}(i32, i32, i32) "
        "nounwind willreturn memory(inaccessiblemem: write)",
        *(
            f"declare {type_} @{name}({type_}, i32, i32, i32) "
            "nounwind willreturn speculatable memory(none)"
            for type_, name in work_functions.items()
        ),
    ]
    return "\n".join([text, *declarations])


def _fold_into(text: str, kept: Collection[str]) -> str:
    def inlined(match: re.Match[str]) -> str:
        linkage = "" if match[2] in kept else "internal "
        attributes = re.sub(r"(#\d+)", r"alwaysinline \1", match[3], count=1)
        return f"define {linkage}{match[1]}@{match[2]}{attributes}"

    text = re.sub(r"^\$.* = comdat .*$|^@llvm\.(?:compiler\.)?used = .*$", "", text, flags=re.M)
    text = re.sub(rf",? comdat(?:\(\${NAME}\))?(?=[ ,])", "", text)
    text = re.sub(
        r"^attributes .*$", lambda m: re.sub(r"\b(noinline|optnone) ", "", m[0]), text, flags=re.M
    )
    text = re.sub(rf"^define {_LINKAGE}([^@\n]*)@({NAME})(.*)$", inlined, text, flags=re.M)
    return re.sub(
        rf"^(@{NAME}) = {_LINKAGE}(?=(?:(?:local_)?unnamed_addr )?(?:global|constant) )",
        r"\1 = internal ",
        text,
        flags=re.M,
    )
