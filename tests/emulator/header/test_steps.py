"""The step table moves bytes as access patterns say."""

import numpy as np
import pytest

from iron_analyze.emulator.toolchain import KernelFault, Region, StepTable


def indices(sizes, strides):
    return np.tensordot(strides, np.indices(sizes), 1).ravel()


@pytest.mark.parametrize("seed", range(40))
def test_part_of_one_stream_goes_to_part_of_another(seed):
    random = np.random.default_rng(seed)
    patterns = []
    for _ in range(2):
        sizes = random.integers(1, 6, random.integers(1, 5))
        sizes[-1] *= random.choice([1, 9])
        strides = random.choice([0, 1, 1, sizes[-1], 7, 50], len(sizes))
        patterns.append((sizes.tolist(), strides.tolist()))
    written, read = (indices(*pattern) for pattern in patterns)
    count = int(random.integers(1, min(len(written), len(read)) + 1))
    to, start = (int(random.integers(len(stream) - count + 1)) for stream in (written, read))
    source, destination = np.arange(4000, dtype=np.int16), np.full(4000, -1, np.int16)
    expected = destination.copy()
    for position in range(count):
        expected[3 + written[to + position]] = source[5 + read[start + position]]

    table = StepTable()
    writing, reading = (table.pattern(*pattern, 2) for pattern in patterns)
    step = table.copy((0, 6), (1, 10), 2 * count, writing, 2 * to, reading, 2 * start)
    table.run([step], [destination, source])
    np.testing.assert_array_equal(destination, expected)


def test_a_table_replays_on_other_arrays():
    table = StepTable()
    order = [table.fill(Region(0, 1, 70), 0x04030201), table.copy((1, 0), (0, 0), 72)]
    for _ in range(2):
        first, second = np.zeros((2, 72), np.uint8)
        table.run(order, [first, second])
        assert second.tolist() == [0, *([1, 2, 3, 4] * 18)[:70], 0]


def test_steps_cannot_leave_their_memory():
    table = StepTable()
    pattern = table.pattern([4], [8], 4)
    with pytest.raises(KernelFault, match="bytes 4 to 20 of a stream of 16"):
        table.copy((0, 0), (1, 0), 16, source_pattern=pattern, source_start=4)
    step = table.copy((0, 0), (1, 0), 16, source_pattern=pattern)
    with pytest.raises(KernelFault, match="byte 100 of a buffer of 96 bytes"):
        table.run([step], [np.zeros(16, np.uint8), np.zeros(96, np.uint8)])
    with pytest.raises(ValueError, match="not in the table"):
        table.run([-1], [])
