"""What the device gets wrong in silence stops the kernel here, with its line."""

import numpy as np
import pytest

from iron_analyze.emulator.toolchain import Core, KernelFault, Region, StepTable, aligned_bytes
from tests.emulator.header.kernels import build

PREAMBLE = """#define PROMISE(text) _Pragma(#text)
const int32 table[4] = {1, 2, 3, 4};
__attribute__((noinline)) int32 peek(const int32 *p, int i) { return p[i]; }"""
FIRST_LINE = 5
AT_LEAST_4 = "PROMISE(clang loop min_iteration_count(4))"
# A body over x and y of 32 values each, a value of n that is fine, one that is not, the message.
CASES = {
    "vector_read": (
        "aie::store_v(y, aie::load_v<16>(x + n));",
        16,
        32,
        r"reads 64 bytes at byte 128 of argument 1 \(x\), which holds 128 bytes",
    ),
    "vector_write": (
        "aie::store_v(y + n, aie::load_v<16>(x));",
        0,
        -16,
        "writes 64 bytes at byte -64 of argument 2",
    ),
    "scalar_write": (
        "for (int i = 0; i < n; ++i) y[i] = 0;",
        32,
        33,
        "writes 4 bytes at byte 128 of argument 2",
    ),
    "far_away": ("y[0] = x[n];", 31, 1 << 30, "reads 4 bytes at byte 4294967296"),
    "iterator": (
        "auto it = aie::begin_vector<16>(y); "
        "for (int i = 0; i < n; ++i) *it++ = aie::load_v<16>(x);",
        2,
        3,
        "writes 64 bytes at byte 128",
    ),
    "native_copy": ("((v16int32 *)y)[n] = *(v16int32 *)x;", 1, 2, "writes 64 bytes at byte 128"),
    "library_copy": ("__builtin_memmove(y, y + 1, n);", 124, 125, "reads 125 bytes at byte 4"),
    "chosen": ("(n > 40 ? x : y)[n] = 1;", 3, 41, "argument 1"),
    "swapped": ("for (int i = 0; i < n; ++i) { x[i] = 1; std::swap(x, y); }", 32, 33, "argument 1"),
    "through_memory": ("int32 *volatile kept = y; kept[n] = 1;", 31, 32, "byte 128 of argument 2"),
    "null": ("int32 *volatile kept = n ? nullptr : y; *kept = 1;", 0, 1, "belongs to no buffer"),
    "local": (
        "int32 row[8]; for (int i = 0; i < n; ++i) row[i] = x[i]; y[0] = row[n / 2];",
        8,
        9,
        "byte 32 of the array row, which holds 32 bytes",
    ),
    "constant": ("y[0] = table[n];", 3, 4, "byte 16 of the array table"),
    "misaligned": (
        "aie::store_v(y, aie::load_v<16>(x + n));",
        16,
        8,
        "byte 32 .* misaligned: the access needs a multiple of 64 bytes",
    ),
    "misaligned_scalar": ("y[0] = *(int32 *)((char *)x + n);", 4, 2, "needs a multiple of 4 bytes"),
    "unaligned_local": (
        "int32 row[32]; for (int i = 0; i < 32; ++i) row[i ^ n] = x[i]; "
        "if (n) aie::store_v(y, aie::load_v<16>(row + (n & 16)));",
        0,
        16,
        "(?s)the array row.*alignas",
    ),
    "overstated": (
        "aie::store_v(y, aie::load_unaligned_v<16>(x + n, 4));",
        4,
        2,
        "states more alignment",
    ),
    "lane": ("y[0] = aie::load_v<16>(x)[n];", 15, 16, "lane past the end"),
    "part": (
        "aie::store_v(y, aie::load_v<32>(x).extract<16>(n));",
        1,
        16,
        "counts parts, not lanes",
    ),
    "short_loop": (
        f"{AT_LEAST_4} for (int i = 0; i < n; ++i) y[i] = x[i];",
        4,
        2,
        "promises at least 4 iterations but runs 2",
    ),
    "skipped_loop": (
        f"{AT_LEAST_4} while (n-- > 0) *y++ = 1;",
        4,
        0,
        "at least 4 iterations but runs 0",
    ),
    "short_do": (
        f"{AT_LEAST_4} do *y++ = 1; while (--n);",
        4,
        3,
        "at least 4 iterations but runs 3",
    ),
    "inner_loop": (
        f"for (int j = 5; j >= n; --j) {AT_LEAST_4} for (int i = 0; i < j; ++i) y[i] += j;",
        4,
        3,
        "runs 3",
    ),
    "long_loop": (
        f"{AT_LEAST_4} PROMISE(clang loop max_iteration_count(8)) "
        "PROMISE(clang loop unroll_count(2)) "
        "for (int i = 0; i < n; ++i) y[i] = 1;",
        8,
        9,
        "at most 8 iterations but runs 9",
    ),
    "unrolled_loop": (
        f"{AT_LEAST_4} PROMISE(clang loop unroll(full)) for (int i = 0; i < 4; ++i) y[i] = 8 / n;",
        1,
        0,
        "divides by zero",
    ),
    "assumption": (
        "__builtin_assume(n % 2 == 0); y[0] = n;",
        2,
        3,
        "assumes something that is not true",
    ),
    "division": ("y[0] = x[0] / n;", 1, 0, "divides by zero"),
    "trap": ("if (n) __builtin_trap();", 0, 1, "undefined behaviour"),
    "spin": ("while (x[0] != n) {}", 0, 1, "does not finish"),
}


@pytest.fixture(scope="module")
def kernels():
    bodies = {f"{name}(int32 *x, int32 *y, int n)": case[0] for name, case in CASES.items()}
    bodies["helper(int32 *x, int32 *y, int n)"] = "y[0] = peek(x, n);"
    return build(bodies, preamble=PREAMBLE)


def call(kernel, n):
    kernel(np.zeros(32, np.int32), np.zeros(32, np.int32), n)


@pytest.mark.parametrize("name", CASES)
def test_fault(kernels, name):
    _, fine, faulty, message = CASES[name]
    with pytest.raises(KernelFault, match=message) as raised:
        call(kernels[name], faulty)
    line = FIRST_LINE + list(CASES).index(name)
    assert raised.value.message.startswith(f"source_string.cc:{line}: {name} ")
    call(kernels[name], fine)


def test_a_fault_in_a_helper_gives_the_helpers_line(kernels):
    with pytest.raises(KernelFault, match=r"source_string\.cc:4: helper reads"):
        call(kernels["helper"], 32)


def test_a_neighbouring_argument_is_out_of_bounds_and_untouched(kernels):
    memory, table = aligned_bytes(256), StepTable()
    buffers = [Region(0, 128, 128), Region(0, 0, 128)]
    fill = table.fill(Region(0, 0, 256), 0x01010101)
    overrun = table.call(kernels["scalar_write"], Core(), [*buffers, 33])
    with pytest.raises(KernelFault) as raised:
        table.run([fill, fill, overrun, fill], [memory])
    assert (raised.value.position, raised.value.step, raised.value.argument) == (2, overrun, 1)
    assert memory.tolist() == [0] * 128 + [1] * 128


def test_wide_vectors_need_64_bytes_only_on_aie2p(kernels):
    def run_at_32(kernel):
        table = StepTable()
        step = table.call(kernel, Core(), [Region(0, 32, 128), Region(0, 192, 128), 0])
        table.run([step], [aligned_bytes(320)])

    run_at_32(build({"copy(int32 *x, int32 *y, int n)": CASES["vector_read"][0]}, "aie2")["copy"])
    with pytest.raises(KernelFault, match="the buffer itself is misaligned"):
        run_at_32(kernels["vector_read"])


@pytest.mark.parametrize(("lanes", "last_safe"), [(4, 23), (8, 23), (16, 15)])
def test_an_unaligned_store_on_aie2_needs_room_for_its_window(lanes, last_safe):
    store = f"aie::store_unaligned_v(y + n, aie::load_v<{lanes}>(x)"
    bodies = {
        "plain(int32 *x, int32 *y, int n)": f"{store});",
        "stated(int32 *x, int32 *y, int n)": f"{store}, 8);",
    }
    plain, stated = build(bodies, "aie2").values()
    call(plain, last_safe)
    call(stated, last_safe + 1)
    with pytest.raises(KernelFault, match=r"cc:3: plain rewrites a window that ends at byte 159"):
        call(plain, last_safe + 1)
