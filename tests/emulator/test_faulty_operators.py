"""Faults that reached real pull requests and bug reports, each put into an operator of our own.

Each case is the `scale` operator with one mistake, run by its own test.
"""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

from iron_analyze.emulator.errors import DesignError
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate

OPERATOR = Path(__file__).with_name("scale")

LOOP = "    for (int done = 0;"
PRODUCT = "aie::mul(aie::load_v<lanes>(x + done), factors)"
STORE = "aie::store_v(y + done, product.to_vector<bfloat16>());"
ROUNDING = "aie::set_rounding(aie::rounding_mode::conv_even);"
CALL = "        kernel(source.acquire(1), result.acquire(1), factor, TILE)"
DRAIN = "results[column].drain(y, tap, wait=True)"
MISMATCH = "Not equal to tolerance"


@pytest.fixture
def run_with(tmp_path, monkeypatch):
    """Runs the operator's test after each (old, new) pair has been replaced in its files."""

    def run(*edits, device="npu2"):
        shutil.copytree(OPERATOR, tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["__pycache__"])
        for old, new in edits:
            (file,) = (each for each in tmp_path.glob("*.*") if old in each.read_text())
            file.write_text(file.read_text().replace(old, new))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        try:
            with emulate(device), record_launches() as launches:
                runpy.run_path(str(tmp_path / "test.py"))["test_scale"](65536)
        finally:
            sys.modules.pop("design", None)
        return launches[0]

    return run


REFUSED = {
    "device given as a string": (
        [("Program(device,", "Program('npu2',")],
        r"design.py:\d+: \[device\] 'npu2' is not a device object",
    ),
    "header that does not exist": (
        [("aie_api/aie.hpp", "aie_api/aie_bf16.hpp")],
        r"kernel.cc:1.*aie_bf16.hpp' file not found",
    ),
    "C++ linkage": ([('extern "C" ', "")], r"\[kernel-build\].*scale.*extern \"C\""),
    "vector as the accumulator of mac": (
        [(PRODUCT, "aie::mac(factors, aie::load_v<lanes>(x + done), factors)")],
        r"kernel.cc:9: the first operand of mac and msc must be an accumulator",
    ),
    "accumulator given to reduce_add": (
        [(STORE, "y[done] = aie::reduce_add(product);")],
        r"kernel.cc:10: an accumulator was passed where a vector is needed",
    ),
    "more arguments declared than defined": (
        [("np.float32, np.int32]", "np.float32, np.int32, np.int32]"), ("r, TILE)", "r, TILE, 0)")],
        r"design.py:20: \[kernel-build\].*scale.*(4.*5|5.*4)",
    ),
    "scalar declared as another type": (
        [("int32_t count", "float count")],
        r"\[kernel-build\].*scale.*float",
    ),
    "FIFO type differs from the declared type": (
        [("arg_types=[tile_type,", "arg_types=[np.ndarray[(TILE,), np.dtype[np.int16]],")],
        r"argument 1 of scale is bfloat16\[1024\]; design.py:20 declares int16\[1024\]",
    ),
    "whole-tensor size for a tile-sized buffer": (
        [("factor, TILE)", "factor, size)")],
        r"design.py:29: .*kernel.cc:9.* at byte 2048 .*holds 2048 bytes.*'x\d'",
    ),
    "buffers of the true size overflow L1": (
        [("TILE = 1024", "TILE = 8192")],
        r"\[l1-memory\] core \(0, 2\) needs 66560 bytes .*the limit is 65536",
    ),
    "half an object drained": (
        [(DRAIN, "results[column].drain(y, TensorAccessPattern((size,), 0, [512], [1]), True)")],
        r"\[stream-totals\] the host moves 1024 bytes through 'y0'.* 2048 bytes",
    ),
    "fewer objects drained than produced": (
        [(DRAIN, "results[column].drain(y, TensorAccessPattern((size,), 0, [TILE], [1]), True)")],
        r"\[stream-totals\].*the fill of 'x0' has moved 10240 of 16384 bytes",
    ),
    "only the first part of each tile written": (
        [("factor, TILE)", "factor, 32)")],
        r"\[never-written\] 15872 of the 16384 bytes that the drain of 'y0' brings to 'y'",
    ),
    "false trip-count promise": (
        [(LOOP, "#pragma clang loop min_iteration_count(64)\n" + LOOP)],
        r"\[kernel-fault\] kernel.cc:\d+.*(32.*64|64.*32)",
    ),
    "third operand needs a third channel": (
        [
            (
                "    pairs = ",
                "    more = [ObjectFifo(tile_type, name=n) for n in ('w', 'b')]\n    pairs = ",
            ),
            ("prod(), kernel]", "prod(), kernel, [m.cons() for m in more]]"),
            ("result, kernel):", "result, kernel, more):"),
            ("*ends]", "*ends, [m.prod() for m in more]]"),
            ("sources, results):", "sources, results, more):"),
        ],
        r"\[dma-channels\] core \(0, 2\) needs 3 input channels \('b', 'w', 'x0'\); the limit is 2",
    ),
    "operand with no route": (
        [("result, size=size", "result, result, size=size")],
        r"test.py:12: \[host-buffers\] scale is given 3 tensors; .* takes 2",
    ),
    "shape frozen at build time": (
        [("size=size, factor", "size=8192, factor")],
        r"tensor 1 of scale is bfloat16\[65536\]; .* is built for bfloat16\[8192\]",
    ),
    "odd stack size misaligns the buffers": (
        [("prod(), kernel])", "prod(), kernel], stack_size=1056)")],
        r"\[kernel-fault\] kernel.cc:9.*align",
    ),
    "array larger than the stack": (
        [
            (LOOP, "    volatile float table[512];\n    table[count % 512] = factor;\n" + LOOP),
        ],
        r"\[stack\] the local arrays of scale alone take 20\d\d bytes of stack; the limit is 1024",
    ),
    "table that leaves no room for the buffers": (
        [
            ('extern "C"', 'bfloat16 table[30000] = {1};\nextern "C"'),
            ("static_cast<bfloat16>(factor)", "table[count]"),
        ],
        r"\[l1-memory\] core \(0, 2\) needs 69216 bytes, .*globals take 60000; the limit is 65536",
    ),
    "offset finer than a word": (
        [("column * share, [share]", "column * (share - 1), [share]")],
        r"\[granularity\] the offset of the fill of 'x1' is 16382 bytes; DMA needs a multiple of 4",
    ),
    "loop unrolled past program memory": (
        [(CALL, "        for _ in range(2000):\n    " + CALL)],
        r"\[program-memory\] .*6002 unrolled statements take at least 24008 bytes; .* 16384",
    ),
    "call to libm": (
        [("aie.hpp>", "aie.hpp>\n#include <math.h>"), ("(factor))", "(sqrtf(factor)))")],
        r"\[kernel-build\].*sqrtf",
    ),
    "kernel that writes through a null pointer": (
        [(LOOP, "    *(volatile int *)(long)(count - 1024) = 1;\n" + LOOP)],
        r"design.py:29: \[kernel-fault\] kernel.cc:8: scale writes",
    ),
    "kernel that spins": (
        [(LOOP, "    while (*(volatile const short *)x != 1) {}\n" + LOOP)],
        r"\[kernel-fault\] kernel.cc:8: scale does not finish",
    ),
}


@pytest.mark.parametrize(("edits", "message"), REFUSED.values(), ids=REFUSED)
def test_the_emulator_refuses(run_with, edits, message):
    with pytest.raises(DesignError, match=f"(?s){message}"):
        run_with(*edits)


WRONG_RESULTS = {
    "every core computes the same share": [("column * share, [share]", "0, [share]")],
    "rounding mode never set": [(ROUNDING, "")],
    "sum kept in bfloat16": [
        (
            STORE,
            "auto v = aie::load_v<lanes>(x + done); auto sum = aie::add(v, v);\n"
            "for (int i = 0; i < 30; i++) sum = aie::add(sum, v);\n"
            "aie::store_v(y + done, aie::mul(sum, bfloat16(3.0f / 32)).to_vector<bfloat16>());",
        ),
    ],
    "scale rounded too early": [("factor=3.0", "factor=3.007"), ("3 * values", "3.007 * values")],
}


@pytest.mark.parametrize("edits", WRONG_RESULTS.values(), ids=WRONG_RESULTS)
def test_the_reference_disagrees(run_with, edits):
    with pytest.raises(AssertionError, match=MISMATCH):
        run_with(*edits)


def test_a_body_that_was_never_executed_fails_as_it_is_traced(run_with):
    with pytest.raises(NameError, match="name 'bias' is not defined"):
        run_with(("factor, TILE)", "bias, TILE)"))


def test_a_call_that_links_on_only_one_npu(run_with):
    floats = "aie::accum<accfloat, lanes>(aie::load_v<lanes>(x + done)).to_vector<float>()"
    wide = f"aie::mul({floats}, factor)"
    run_with((PRODUCT, wide))
    with pytest.raises(DesignError, match=r"(?s)\[kernel-build\].*(float|link)"):
        run_with((PRODUCT, wide), device="npu1")


def test_lanes_filled_one_at_a_time_count_as_scalar_work(run_with):
    by_lane = (
        "const auto rounded = product.to_vector<bfloat16>();\n"
        "for (int lane = 0; lane < lanes; lane++) y[done + lane] = rounded[lane];"
    )
    vector, scalar = run_with().cores[0], run_with((STORE, by_lane)).cores[0]
    assert vector.scalar_ops < 8192 / 8 < 8192 <= scalar.scalar_ops
    assert scalar.cycles > 4 * vector.cycles
