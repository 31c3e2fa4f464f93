"""Runs the clang and linker of the ziglang wheel."""

import functools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from iron_analyze.emulator.toolchain.errors import KernelCompileError

INCLUDE_DIRECTORY = Path(__file__).resolve().parent.parent / "include"
ARCHITECTURES = {"aie2": 20, "aie2p": 21}
LIBRARY_SUFFIX = EXTENSION_SUFFIXES[-1]
TIME_LIMIT_SECONDS = 300
MAX_ERRORS_SHOWN = 5

_CPU = "aarch64" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
# Kernels are parsed for one fixed system, whose headers the wheel carries, and link to nothing.
_PARSE_TARGET = f"--target={_CPU}-linux-musl"
_HOST_TARGET = {"win32": f"{_CPU}-windows-gnu", "darwin": f"{_CPU}-macos"}.get(
    sys.platform, f"{_CPU}-linux-gnu"
)
_SYSTEM_INCLUDES = (
    "libcxx/include",
    "include",
    f"libc/include/{_CPU}-linux-musl",
    "libc/include/generic-musl",
)
_LIBCXX_SETTINGS = (
    "ABI_VERSION=1",
    "ABI_NAMESPACE=__1",
    "HAS_MUSL_LIBC=1",
    "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "PSTL_BACKEND_SERIAL",
    "REMOVE_TRANSITIVE_INCLUDES",
)
# The host must not turn scalar loops into vector ones or library calls: the device would not.
_KEEP_SCALAR_LOOPS = ("-fno-vectorize", "-fno-slp-vectorize", "-mllvm", "-disable-loop-idiom-all")
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):\d+: (error|fatal error|note): (.*)$", re.MULTILINE)


@functools.cache
def zig_directory() -> Path:
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise KernelCompileError("the C++ compiler is not installed", "pip install ziglang")
    return Path(spec.origin).resolve().parent


@functools.cache
def host_cpu_flags() -> tuple[str, ...]:
    """The widest instruction set that this machine has."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    if found & {"X86_V4", "AVX512_SKX"}:
        return ("-march=x86-64-v4", "-mprefer-vector-width=512")
    return ("-march=x86-64-v3",) if found & {"X86_V3", "AVX2"} else ()


def is_users_file(name: str) -> bool:
    return not name.startswith((str(INCLUDE_DIRECTORY), str(zig_directory())))


def language_flags(architecture: str) -> list[str]:
    """The flags of the device's own build, and what stands in for its compiler's defaults."""
    library = zig_directory() / "lib"
    return [
        *(_PARSE_TARGET, "-std=c++20", "-O2", "-DNDEBUG", "-D__AIE_API_AIE_ADF_HPP__"),
        *(f"-D__AIE_ARCH__={ARCHITECTURES[architecture]}", "-D__AIECC__", "-D__AIENGINE__"),
        *("-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-finite-loops"),
        *("-fno-stack-protector", "-fsigned-char", "-flax-vector-conversions=integer"),
        *("-ffp-contract=off", "-Xclang", "-fbfloat16-excess-precision=none"),
        *("-Wno-everything", "-Werror=array-bounds", "-Werror=return-type", "-Werror=vla"),
        *("-Werror=uninitialized", "-Werror=division-by-zero", "-Werror=c++11-narrowing"),
        *("-fno-caret-diagnostics", "-ftemplate-backtrace-limit=0", "-fno-discard-value-names"),
        *("-g", "-fdebug-compilation-dir=.", "-nostdinc", f"-I{INCLUDE_DIRECTORY}"),
        *(f"-isystem{library / directory}" for directory in _SYSTEM_INCLUDES),
        *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS),
    ]


def host_flags(flags: Sequence[str]) -> list[str]:
    """A design's flags without those that only tune the device's code generator."""
    kept = re.sub(r"\0-mllvm\0--?aie[^\0]*|\0-[Og][^\0]*", "", "".join(f"\0{f}" for f in flags))
    return kept.split("\0")[1:]


def parse(source: Path, flags: Sequence[str], directory: Path) -> tuple[str, set[Path]]:
    """Returns the unoptimised IR of a C++ file, and the user's files that it includes."""
    listing = directory / "headers.txt"
    listing.touch()
    ir = _run(
        *("clang", "-x", "c++", str(source), *flags, "-S", "-emit-llvm", "-o", "-"),
        *("-include", str(INCLUDE_DIRECTORY / "host" / "prelude.hpp")),
        *("-Xclang", "-disable-llvm-passes"),
        *("-Xclang", "-header-include-file", "-Xclang", str(listing)),
    )
    names = listing.read_text(encoding="utf-8").replace("\\\\", "\\").splitlines()
    return ir, {Path(name).absolute() for name in names if is_users_file(name)}


def optimise(ir: str) -> str:
    """Applies the optimisations that the device's compiler shares with any other LLVM."""
    return _run(
        *("clang", "-x", "ir", "-", _PARSE_TARGET, "-O2", "-S", "-emit-llvm", "-o", "-"),
        *(*_KEEP_SCALAR_LOOPS, "-fno-discard-value-names"),
        *("-mllvm", "-unroll-runtime=false", "-mllvm", "-unroll-allow-partial=false"),
        *("-mllvm", "-disable-vector-combine"),
        text=ir,
    )


def build_library(text: str, language: str, output: Path, flags: Sequence[str] = ()) -> None:
    """Compiles IR or C++ for this machine into a shared library that imports nothing."""
    objects = [_compile(text, language, output.with_suffix(".o"), flags)]
    if _HOST_TARGET == "x86_64-windows-gnu":
        runtime = Path(__file__).with_name("windows.cc").read_text(encoding="utf-8")
        objects.append(_compile(runtime, "c++", output.with_name("windows.o"), ()))
    zig_cache = str(output.parent / "zig")
    _run(
        *("cc", "-target", _HOST_TARGET, "-shared", "-nostdlib", *objects, "-o", str(output)),
        environment={"ZIG_GLOBAL_CACHE_DIR": zig_cache, "ZIG_LOCAL_CACHE_DIR": zig_cache},
    )


def _compile(text: str, language: str, output: Path, flags: Sequence[str]) -> str:
    _run(
        *("clang", "-x", language, "-", f"--target={_HOST_TARGET}", *host_cpu_flags(), *flags),
        *("-O2", "-fPIC", "-fno-unroll-loops", *_KEEP_SCALAR_LOOPS, "-c", "-o", str(output)),
        text=text,
    )
    return str(output)


def _run(*arguments: str, text: str = "", environment: dict[str, str] | None = None) -> str:
    # These would add include directories that the cache knows nothing about.
    inherited = {k: v for k, v in os.environ.items() if k not in ("CPATH", "CPLUS_INCLUDE_PATH")}
    try:
        result = subprocess.run(
            [str(zig_directory() / "zig"), *arguments],
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=inherited | (environment or {}),
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise KernelCompileError(
            f"the kernel took more than {TIME_LIMIT_SECONDS} s to compile",
            "unroll less: a core holds only 16 KB of code",
        ) from None
    if result.returncode != 0:
        raise KernelCompileError(f"the kernel does not compile:\n{_readable(result.stderr)}")
    return result.stdout


def _readable(diagnostics: str) -> str:
    """Moves each error to the user's line that caused it, and keeps the first for each line."""
    errors: list[tuple[str, list[tuple[str, int]]]] = []
    for file, line, severity, message in _DIAGNOSTIC.findall(diagnostics):
        if severity != "note":
            errors.append((re.sub(r"^static assertion failed.*?': ", "", message), []))
        if errors and is_users_file(file):
            errors[-1][1].append((file, int(line)))
    by_place: dict[tuple[str, int], str] = {}
    for message, places in errors:
        if places:
            by_place.setdefault(places[0], message)
    shown = [
        f"{file}:{line}: {message}{_quoted_line(Path(file), line)}"
        for (file, line), message in list(by_place.items())[:MAX_ERRORS_SHOWN]
    ]
    return "\n".join(shown) or diagnostics.strip()[:4000]


def _quoted_line(file: Path, line: int) -> str:
    lines = file.read_bytes().splitlines() if file.is_file() else []
    return "".join(
        f"\n    {text.decode(errors='replace').strip()}" for text in lines[line - 1 : line]
    )
