"""Work is counted as the device would do it, so vector code in name only shows."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from benchmarks.header_cycles import fit, run_kernels
from iron_analyze.emulator.toolchain import Core
from iron_analyze.emulator.toolchain.cycles import CALIBRATION
from tests.emulator.header.kernels import ARCHITECTURES, build

SIZE = 1024
PARAMETERS = "(bfloat16 *restrict x, bfloat16 *restrict y, int n)"
EACH = "for (int i = 0; i < n; i += 32)"
STORE = "aie::store_v(y + i, aie::mul(v, bfloat16(3)).to_vector<bfloat16>());"
BODIES = {
    "vector": f"{EACH} {{ auto v = aie::load_v<32>(x + i); {STORE} }}",
    "gathered": f"{EACH} {{ aie::vector<bfloat16, 32> v; "
    f"for (int j = 0; j < 32; ++j) v[j] = x[i + j]; {STORE} }}",
    "plain": "for (int i = 0; i < n; ++i) y[i] = x[i] * 3.0f;",
    "copied": "for (int i = 0; i < n; ++i) y[i] = x[i];",
}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def kernels(request):
    return build({name + PARAMETERS: body for name, body in BODIES.items()}, request.param)


def count(kernel, size=SIZE, **options):
    return kernel(np.ones(size, bfloat16), np.zeros(size, bfloat16), size, **options)


def test_vector_code_has_no_scalar_work_per_element(kernels):
    small, large = count(kernels["vector"]), count(kernels["vector"], 4 * SIZE)
    assert (small.calls, small.macs, small.loaded_bytes, small.stored_bytes) == (
        1,
        SIZE,
        2 * SIZE,
        2 * SIZE,
    )
    assert large.scalar_ops == small.scalar_ops < 4
    assert large.vector_cycles > 0.95 * large.cycles
    assert 2 * small.cycles < large.cycles < 4 * small.cycles


@pytest.mark.parametrize("name", ["gathered", "plain", "copied"])
def test_scalar_work_shows(kernels, name):
    counters = count(kernels[name])
    assert counters.scalar_ops >= 2 * SIZE
    assert counters.scalar_cycles > 0.7 * counters.cycles
    assert counters.cycles > 5 * count(kernels["vector"]).cycles
    assert counters.cycles == pytest.approx(counters.vector_cycles + counters.scalar_cycles)


def test_a_core_sums_its_calls(kernels):
    core = Core()
    total = count(kernels["vector"], core=core) + count(kernels["plain"], core=core)
    assert (core.counters().calls, core.counters().scalar_ops) == (2, total.scalar_ops)
    core.reset()
    assert core.counters().cycles == 0


def test_only_restrict_lets_a_loop_overlap_its_iterations():
    helper = f"static void scale{PARAMETERS} {{ {BODIES['vector']} }}"
    plain = PARAMETERS.replace("restrict ", "")
    bodies = {
        f"direct{PARAMETERS}": BODIES["vector"],
        f"wrapped{plain}": "scale(x, y, n);",
        f"shared{plain}": BODIES["vector"],
    }
    direct, wrapped, shared = (count(k).cycles for k in build(bodies, preamble=helper).values())
    assert direct == wrapped < shared / 2


def test_the_constants_in_use_are_the_benchmarks_fit():
    assert fit([row for row in run_kernels() if row.is_fitted]) == CALIBRATION
