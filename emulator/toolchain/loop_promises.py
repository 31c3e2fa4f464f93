"""Checks the trip counts that a loop promises, which the device's compiler takes on trust."""

import re

from iron_analyze.emulator.toolchain.ir import NAME, Module

# prelude.hpp carries each promise in a stock hint, as its count plus this offset.
_OFFSET = 2
_HINTS = {
    "llvm.loop.interleave.count": ("uge", "at least"),
    "llvm.loop.vectorize.width": ("ule", "at most"),
}
_LATCH = re.compile(rf"^  br (?:i1 [^,]*, )?label %({NAME}).*!llvm\.loop (!\d+)", re.M)


def check_loop_promises(function: str, module: Module, require: str, messages: list[str]) -> str:
    """Adds a counter and a requirement to each loop of an unoptimised function that needs them."""
    for header, loop in dict(_LATCH.findall(function)).items():
        nodes = re.findall(r"!\d+", module.metadata[loop])[1:]
        trips = f"%iron.trips.{header}"
        checks = []
        for node in nodes:
            hint = re.fullmatch(r'!\{!"([\w.]+)", i32 (\d+)\}', module.metadata[node])
            if not hint or hint[1] not in _HINTS:
                continue
            (predicate, wording), promised = _HINTS[hint[1]], int(hint[2]) - _OFFSET
            messages.append(
                f"has a loop that promises {wording} {promised} iterations but runs {{found}}"
            )
            holds = f"{trips}.{predicate}"
            checks += [
                f"{holds} = icmp {predicate} i32 {trips}.total, {promised}",
                f"{holds}.word = zext i1 {holds} to i32",
                f"call void @{require}(i32 {holds}.word, i32 {len(messages) - 1}, "
                f"i32 {trips}.total) nomerge, !dbg {nodes[0]}",
            ]
        if checks:
            function = _count_trips(function, header, trips, checks)
    return function


def _count_trips(function: str, header: str, trips: str, checks: list[str]) -> str:
    label = re.escape(header)
    # The test of a do loop branches to its header; that of any other, to the first body after it.
    body = label if header.startswith("do.") else r"(?:for|while)\.body\d*"
    test_pattern = re.compile(rf"^(  br i1 [^,]*, label %({body}), label )(%{NAME})(.*)$", re.M)
    test = test_pattern.search(function, function.index(f"\n{header}:"))
    if test is None or ("." + header).startswith(".while.body"):
        return function  # An endless loop leaves by `break`, and has no count to promise.
    on_exit = [f"{trips}.total = load i32, ptr {trips}", *checks, f"br label {test[3]}"]
    exit_block = f"{test[1]}{trips}.exit{test[4]}\n{trips[1:]}.exit:\n  " + "\n  ".join(on_exit)
    function = function[: test.start()] + exit_block + function[test.end() :]

    def after_label(name: str, *lines: str) -> str:
        return re.sub(
            rf"^{re.escape(name)}:.*$",
            lambda m: "\n  ".join([m[0], *lines]),
            function,
            count=1,
            flags=re.M,
        )

    function = after_label("entry", f"{trips} = alloca i32")
    function = after_label(
        test[2],
        f"{trips}.old = load i32, ptr {trips}",
        f"{trips}.new = add i32 {trips}.old, 1",
        f"store i32 {trips}.new, ptr {trips}",
    )
    entering = rf"^  br label %{label}(?:, !dbg !\d+)?$"
    return re.sub(entering, lambda m: f"  store i32 0, ptr {trips}\n{m[0]}", function, flags=re.M)
