"""Kernels that would not build or link are refused, and the cache is never stale."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.emulator.toolchain import (
    Core,
    KernelCompileError,
    Parameter,
    clang,
    compile_library,
)
from tests.emulator.header.kernels import declared, result

FLOATS = "float *x, int n"


def kernel_of(body, before=""):
    return f'{before}\nextern "C" void kernel({FLOATS}) {{\n{body}\n}}\n'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            kernel_of("x[0] = expf(x[1]);", "#include <math.h>"),
            r"cc:3: kernel calls expf, but the device has no libm",
        ),
        (kernel_of("x[0] = __builtin_sqrtf(x[1]);"), "calls sqrtf, but the device has no libm"),
        (kernel_of("x[0] = __builtin_floorf(x[1]);"), "calls floorf"),
        (
            kernel_of("other(x);", 'extern "C" void other(float *);'),
            "calls other, which is not defined",
        ),
        (
            kernel_of("x[0] = table[n];", "extern float table[];"),
            "uses table, which is declared but not",
        ),
        (kernel_of('asm volatile("nop");'), "inline assembly"),
        (
            kernel_of(
                "x[0] = f(n);", "int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2) + 1; }"
            ),
            "recursive",
        ),
        (
            kernel_of("float big[1 << 22]; big[n] = 1; x[0] = big[n / 2];"),
            "16777216 bytes of local arrays",
        ),
        (
            kernel_of("x[0] = missing;"),
            r"cc:3: use of undeclared identifier 'missing'\n    x\[0\] = missing;",
        ),
        (kernel_of("", "#include <aie_api/aie_bf16.hpp>"), "aie_bf16.hpp' file not found"),
        ("void kernel(float *x, int n) {}", r"cc:1: kernel has C\+\+ linkage"),
        (
            'void kernel(float *, int) {}\nextern "C" void kernel(float *, int);',
            "different language linkage",
        ),
        (
            'extern "C" void kernal(float *x) {}',
            '(?s)no extern "C" function named kernel.*defines kernal',
        ),
        ('extern "C" int kernel(float *x) { return 0; }', "must return void"),
    ],
)
def test_refused(source, message):
    with pytest.raises(KernelCompileError, match=message):
        compile_library(source, "aie2p", ["kernel"])


def test_a_refusal_inside_the_header_is_shown_at_the_users_line():
    body = "auto v = aie::load_v<16>(x); aie::store_v(x, aie::mul(v, v));"
    with pytest.raises(KernelCompileError) as raised:
        compile_library(kernel_of(body, "#include <aie_api/aie.hpp>"), "aie2p", ["kernel"])
    assert "source_string.cc:3: an accumulator was passed where a vector is needed" in str(
        raised.value
    )
    assert len(str(raised.value).splitlines()) == 3


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("float *x", "takes 2 arguments, but the design declares 1"),
        (
            "bfloat16 *x, int n",
            "argument 1 of kernel is an array of float32, .* an array of bfloat16",
        ),
        ("float *x, int *n", "argument 2 of kernel is a scalar int32, .* an array of int32"),
        ("float *x, float n", "declares a scalar float32"),
    ],
)
def test_the_declaration_must_match_the_definition(parameters, message):
    library = compile_library(kernel_of(""), "aie2p", ["kernel"])
    with pytest.raises(KernelCompileError, match=message):
        library.kernel("kernel", declared(parameters))


def test_scalars_arrive_in_their_own_types():
    parameters = "int8 a, uint16 b, float c, bfloat16 d, float *y"
    source = f'extern "C" void kernel({parameters}) {{ y[0] = a; y[1] = b; y[2] = c; y[3] = d; }}'
    kernel = compile_library(source, "aie2", ["kernel"]).kernel("kernel", declared(parameters))
    assert result(kernel, np.float32, 4, -3, 65535, 0.25, bfloat16(-1.5)).tolist() == [
        -3,
        65535,
        0.25,
        -1.5,
    ]


def test_statics_belong_to_the_core():
    source = """static int total = 5;
        extern "C" void increase(int n) { total += n; }
        extern "C" void report(int *y) { *y = total; }"""
    library = compile_library(source, "aie2p", ["increase", "report"])
    increase, report = (
        library.kernel("increase", declared("int n")),
        library.kernel("report", declared("int *y")),
    )
    first, second = Core(), Core()
    for core, amount in ((first, 1), (second, 10), (first, 2)):
        increase(amount, core=core)
    assert [result(report, np.int32, 1, core=core)[0] for core in (first, second, Core())] == [
        8,
        15,
        5,
    ]
    first.reset()
    assert result(report, np.int32, 1, core=first)[0] == 5


def test_the_cache_follows_every_input(tmp_path, monkeypatch):
    monkeypatch.setenv("IRON_ANALYZE_CACHE", str(tmp_path / "cache"))
    folder, headers = tmp_path / 'my "kernels" é', tmp_path / "headers"
    folder.mkdir(), headers.mkdir()
    source = folder / "kernel.cc"
    text = '#include "value.h"\r\nextern "C" void kernel(int *y) { *y = VALUE + EXTRA; } // caf'
    source.write_bytes(b"\xef\xbb\xbf" + text.encode() + b"\xe9")
    (headers / "value.h").write_text("#define VALUE 1")

    def value(extra=0):
        library = compile_library(source, "aie2p", ["kernel"], [f"-DEXTRA={extra}"], [headers])
        return result(library.kernel("kernel", [Parameter(np.int32, True)]), np.int32, 1)[0]

    assert value() == 1
    assert value(extra=10) == 11
    (headers / "value.h").write_text("#define VALUE 2")
    assert value() == 2
    (folder / "value.h").write_text("#define VALUE 3")
    assert value() == 3
    (folder / "value.h").write_text("#define VALUE 4")
    assert value() == 4
    for entry in (tmp_path / "cache" / "kernels").glob("*.json"):
        entry.write_text("{")
    assert value() == 4
    monkeypatch.setattr(clang, "parse", None)
    assert value() == 4


def test_flags_for_the_devices_code_generator_are_left_out():
    flags = ["-O0", "-g0", "-mllvm", "--aie-pipeliner-max-stagecount=5", "-DVALUE=7"]
    library = compile_library(kernel_of("x[n] = VALUE;"), "aie2p", ["kernel"], flags)
    x = np.zeros(2, np.float32)
    library.kernel("kernel", declared(FLOATS))(x, 1)
    assert x.tolist() == [0, 7]


def test_processes_share_a_cold_cache_with_no_system_compiler(tmp_path):
    script = f"""if True:
        import numpy as np
        from iron_analyze.emulator.toolchain import Parameter, compile_library
        library = compile_library({kernel_of("x[0] = n;")!r}, "aie2p", ["kernel"])
        x = np.zeros(1, np.float32)
        library.kernel("kernel", [Parameter(np.float32, True), Parameter(np.int32, False)])(x, 3)
        print(x[0])"""
    environment = os.environ | {"IRON_ANALYZE_CACHE": str(tmp_path), "PATH": ""}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE)
        for _ in range(4)
    ]
    assert [process.communicate()[0].strip() for process in processes] == [b"3.0"] * 4
    assert all(entry.is_file() for entry in (tmp_path / "kernels").iterdir())


@pytest.mark.parametrize(
    ("target", "magic"), [("x86_64-windows-gnu", b"MZ"), ("aarch64-macos", b"\xcf\xfa\xed\xfe")]
)
def test_a_library_with_a_large_frame_links_for_other_hosts(tmp_path, monkeypatch, target, magic):
    monkeypatch.setattr(clang, "_HOST_TARGET", target)
    monkeypatch.setattr(clang, "host_cpu_flags", tuple)
    source = kernel_of("volatile float row[8192]; row[n] = x[0]; x[1] = row[0];")
    clang.build_library(source, "c++", tmp_path / "kernel.pyd", ["-fno-stack-protector"])
    assert (tmp_path / "kernel.pyd").read_bytes().startswith(magic)
