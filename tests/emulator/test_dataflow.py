"""Valid designs give the results that the device would."""

import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from tests.emulator.designs import (
    TILE,
    Rig,
    TensorAccessPattern,
    TensorTiler2D,
    Tile,
    add_one,
    array,
    else_,
    fifo,
    if_,
    iron,
    kernels,
    no_worker,
    one_worker,
    range_,
    refusal,
)

X = np.arange(64)


def gather(values, offset, dimensions):
    """The plain meaning of a pattern."""
    indices = np.array(offset)
    for size, stride in dimensions:
        indices = indices[..., None] + np.arange(size) * stride
    return values[indices.ravel()]


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_each_launch_uses_its_own_tensors(device):
    rig = Rig(one_worker())
    with emulate(device):
        for start in (0, 100, 7):
            np.testing.assert_array_equal(rig(X + start), X + start + 1)


def test_split_and_join_keep_the_order():
    def build():
        x, y = fifo("x", 4 * TILE), fifo("y", 4 * TILE)
        offsets, types = range(0, 4 * TILE, TILE), [array(TILE)] * 4
        sources = x.cons().split(offsets, obj_types=types)
        results = y.prod().join(offsets, obj_types=types)
        add = kernels()[0]

        def body(source, result, add, amount):
            add(source.acquire(1), result.acquire(1), amount)
            source.release(1)
            result.release(1)

        workers = [
            iron.Worker(body, [sources[row].cons(), results[row].prod(), add, 1000 * row])
            for row in range(4)
        ]
        return workers, x.prod(), y.cons()

    values = np.arange(256)
    np.testing.assert_array_equal(Rig(build, size=256)(), values + values // TILE % 4 * 1000)


def test_a_broadcast_gives_every_object_to_every_consumer():
    def build():
        x, y = fifo("x"), fifo("y", 2 * TILE)
        add = kernels()[0]
        results = y.prod().join([0, TILE], obj_types=[array(TILE)] * 2)
        workers = [iron.Worker(add_one, [x.cons(), result.prod(), add]) for result in results]
        return workers, x.prod(), y.cons()

    expected = np.repeat(X.reshape(-1, TILE), 2, axis=0).ravel() + 1
    np.testing.assert_array_equal(Rig(build, out_size=128)(), expected)


@pytest.mark.parametrize(("second", "channels"), [((0, 3), "xy"), ((1, 2), "xy"), ((3, 5), "mxy")])
def test_neighbours_share_memory_and_others_use_dma(second, channels):
    def build():
        x, middle, y = fifo("x"), fifo("m"), fifo("y")
        add = kernels()[0]
        workers = [
            iron.Worker(add_one, [x.cons(), middle.prod(), add], tile=Tile(0, 2)),
            iron.Worker(add_one, [middle.cons(), y.prod(), add], tile=Tile(*second)),
        ]
        return workers, x.prod(), y.cons()

    with record_launches() as launches:
        np.testing.assert_array_equal(Rig(build)(), X + 2)
    assert "".join(launches[0].channel_bytes) == channels


def test_a_worker_with_four_inputs_is_placed_between_its_producers():
    def gather_all(sources, result, clear, accumulate):
        total = result.acquire(1)
        clear(total)
        for source in sources:
            accumulate(source.acquire(1), total)
            source.release(1)
        result.release(1)

    def build():
        x, y = fifo("x"), fifo("y")
        parts = [fifo(f"part{index}") for index in range(4)]
        add, *others = kernels()
        workers = [iron.Worker(gather_all, [[part.cons() for part in parts], y.prod(), *others])]
        workers += [iron.Worker(add_one, [x.cons(), part.prod(), add]) for part in parts]
        return workers, x.prod(), y.cons()

    np.testing.assert_array_equal(Rig(build)(), 4 * (X + 1))


def test_a_sliding_window_sees_the_oldest_object_first():
    def body(source, result, add, clear, accumulate):
        for _ in range_(3):
            older, newer = source.acquire(2)
            total = result.acquire(1)
            add(older, total, 0)
            accumulate(newer, total)
            accumulate(newer, total)
            source.release(1)
            result.release(1)
        source.release(1)

    rig = Rig(one_worker(body), out_size=48)
    for _ in range(2):
        np.testing.assert_array_equal(rig(), X[:48] + 2 * X[16:])


@pytest.mark.parametrize("seed", range(30))
def test_random_patterns_and_layouts_move_what_they_name(seed):
    random = np.random.default_rng(seed)
    dtype = (np.int32, bfloat16, np.int8)[seed % 3]
    word = 4 // np.dtype(dtype).itemsize

    def reordering(*sizes):
        strides = np.cumprod([word, *sizes[:0:-1]])[::-1].tolist()
        loops = [list(zip(sizes, strides, strict=True))[axis] for axis in random.permutation(3)]
        return [*loops, (word, 1)]

    sizes = random.integers(1, 4, 3).tolist()
    size, objects = int(np.prod(sizes)) * word, int(random.integers(1, 5))
    layout = reordering(*sizes)
    reads, writes = (reordering(objects, sizes[0], sizes[1] * sizes[2]) for _ in range(2))

    def sequence(x, y, source, result):
        source.fill(x, TensorAccessPattern(x.shape, word, *zip(*reads, strict=True)))
        result.drain(y, TensorAccessPattern(y.shape, 0, *zip(*writes, strict=True)), wait=True)

    total = size * objects
    values = random.integers(0, 100, total + word).astype(dtype)
    build = no_worker(size, dtype, dims_to_stream=layout)
    result = Rig(build, sequence, total + word, total, dtype)(values)
    stream = [gather(each, 0, layout) for each in gather(values, word, reads).reshape(-1, size)]
    np.testing.assert_array_equal(gather(result, 0, writes), np.concatenate(stream))


def test_a_consumer_layout_scatters():
    result = Rig(one_worker(source={"dims_from_stream_per_cons": [(2, 1), (8, 2)]}))()
    np.testing.assert_array_equal(result, X.reshape(4, 2, 8).swapaxes(1, 2).ravel() + 1)


def test_a_memory_tile_repeats_each_object():
    result = Rig(no_worker(repeat_count=3), out_size=192)()
    np.testing.assert_array_equal(result, np.repeat(X.reshape(-1, TILE), 3, axis=0).ravel())


def test_the_tiler_visits_interleaved_groups_of_tiles():
    matrix = np.arange(8 * 16).reshape(8, 16)
    taps = TensorTiler2D.step_tiler((8, 16), (4, 4), (2, 2), tile_group_steps=(1, 2))
    visited = gather(matrix.ravel(), taps[1].offset, taps[1].transformation_dims)
    tiles = [matrix[row : row + 4, col : col + 4] for row in (0, 4) for col in (4, 12)]
    assert len(taps) == 2
    np.testing.assert_array_equal(visited, np.ravel(tiles))


def test_a_repeated_tile_of_one_row_has_no_row_stride():
    tap = TensorTiler2D.simple_tiler((2, 6), (1, 2), pattern_repeat=3)[0]
    assert (tap.sizes, tap.strides) == ([3, 1, 1, 2], [0, 0, 0, 1])


def test_loop_indices_reach_kernels_and_branches():
    def body(source, result, add, *_):
        for index in range_(4):
            values, out = source.acquire(1), result.acquire(1)
            with if_(index % 2 == 0) as even:
                add(values, out, 10 * index + 1)
            with else_(even):
                add(values, out, 5 - index * 3)
            source.release(1)
            result.release(1)

    np.testing.assert_array_equal(Rig(one_worker(body))(), X + np.repeat([1, 2, 21, -4], TILE))


def test_a_body_can_compute_on_elements_and_loop_on_them():
    def body(source, result, *_):
        values, out = source.acquire(1), result.acquire(1)
        for index in range_(TILE):
            out[index] = values[index] % 7 - values[index] / 2
        for _ in range_(values[TILE - 1]):
            out[0] = out[0] + 1
        source.release(1)
        result.release(1)

    rig = Rig(one_worker(body))
    for values in (X, X - 20):
        expected = np.fmod(values, 7) - np.trunc(values / 2)
        expected[::TILE] += np.maximum(values[TILE - 1 :: TILE], 0)
        np.testing.assert_array_equal(rig(values), expected)


def test_a_buffer_keeps_its_content_across_launches():
    def body(source, result, add, clear, accumulate, total):
        accumulate(source.acquire(1), total)
        add(total, result.acquire(1), 0)
        source.release(1)
        result.release(1)

    extra = [iron.Buffer(initial_value=np.full(TILE, 5, np.int32))]
    rig = Rig(one_worker(body, lambda: extra), size=TILE)
    for launch in (1, 2, 3):
        np.testing.assert_array_equal(rig(), 5 + launch * X[:TILE])


def test_work_before_the_first_input_happens_once_for_each_pass():
    def body(source, result, add, clear, accumulate, total, ones):
        accumulate(ones, total)
        out = result.acquire(1)
        add(total, out, 0)
        accumulate(source.acquire(1), out)
        source.release(1)
        result.release(1)

    extra = [iron.Buffer(initial_value=np.full(TILE, fill, np.int32)) for fill in (0, 1)]
    rig = Rig(one_worker(body, lambda: extra))
    for launch in range(3):
        np.testing.assert_array_equal(rig(), X + X // TILE + 1 + 4 * launch)


def with_parameter(releases):
    amount = iron.Buffer(array(1), use_write_rtp=True)
    barrier = iron.WorkerRuntimeBarrier()

    def body(source, result, add, clear, accumulate, amount, barrier):
        barrier.wait_for_value(1)
        value = amount[0]
        add(source.acquire(1), result.acquire(1), value)
        source.release(1)
        result.release(1)
        if releases:
            barrier.release_with_value(1)

    def sequence(x, y, source, result):
        for half, value in enumerate((100, -200)):
            amount[0] = value
            barrier.set(1)
            group = iron.TaskGroup()
            tap = TensorAccessPattern(x.shape, half * TILE, [TILE], [1])
            source.fill(x, tap, group=group)
            result.drain(y, tap, wait=True, group=group)
            group.finish()

    return Rig(one_worker(body, lambda: [amount, barrier]), sequence, size=2 * TILE)


def test_runtime_parameters_follow_the_barrier():
    rig = with_parameter(releases=True)
    for _ in range(2):
        np.testing.assert_array_equal(rig(), X[:32] + np.repeat([100, -200], TILE))


def test_a_barrier_that_is_not_released_lets_the_old_parameter_through():
    np.testing.assert_array_equal(with_parameter(releases=False)(), X[:32] + 100)


def test_an_endless_loop_serves_every_launch():
    def body(*arguments):
        for _ in range_(sys.maxsize):
            add_one(*arguments)

    rig = Rig(one_worker(body, while_true=False))
    for _ in range(2):
        np.testing.assert_array_equal(rig(), X + 1)


def test_a_core_goes_on_from_where_the_last_launch_left_it():
    def body(source, result, add, *_):
        for index in range_(8):
            add(source.acquire(1), result.acquire(1), index)
            source.release(1)
            result.release(1)

    rig = Rig(one_worker(body))
    for first in (0, 4, 0):
        np.testing.assert_array_equal(rig(), X + X // TILE + first)


def test_a_worker_that_has_ended_hangs_the_second_launch():
    rig = Rig(one_worker(while_true=False), size=TILE)
    np.testing.assert_array_equal(rig(), X[:TILE] + 1)
    refusal(rig, "deadlock", "launch 2 of this design never ends", "has while_true=False")


def test_elements_that_no_drain_covers_keep_their_values():
    def sequence(x, y, source, result):
        source.fill(x)
        result.drain(y, TensorAccessPattern(y.shape, 0, [4, TILE], [2 * TILE, 1]), wait=True)

    result = Rig(one_worker(), sequence, out_size=128)().reshape(4, 2, TILE)
    np.testing.assert_array_equal(result[:, 0].ravel(), X + 1)
    assert not result[:, 1].any()


def test_a_core_can_forward():
    with record_launches() as launches:
        np.testing.assert_array_equal(Rig(no_worker(tile=Tile(0, 3)))(), X)
    assert launches[0].l2_bytes == 0
    too_large = Rig(no_worker(2**13, depth=3, tile=Tile(0, 3)), size=2**13)
    refusal(too_large, "l1-memory", "core (0, 3) needs 98304 bytes")


def test_workers_that_no_input_feeds_may_run_ahead():
    def produce(result, add, clear, accumulate):
        clear(result.acquire(1))
        result.release(1)

    def build():
        zeros, y, functions = fifo("zeros"), fifo("y"), kernels()
        first = iron.Worker(produce, [zeros.prod(), *functions])
        return [first, iron.Worker(add_one, [zeros.cons(), y.prod(), *functions])], y.cons()

    rig = Rig(build, lambda x, y, result: result.drain(y, wait=True))
    for _ in range(2):
        assert rig().tolist() == [1] * 64


def test_a_body_compares_bfloat16_with_a_partly_set_buffer():
    def body(source, result, *others):
        values, clipped, floor = source.acquire(1), result.acquire(1), others[-1]
        for index in range_(TILE):
            clipped[index] = values[index]
            with if_(values[index] < floor[0]):
                clipped[index] = floor[0]
        source.release(1)
        result.release(1)

    def floor():
        return [iron.Buffer(array(2, dtype=bfloat16), np.array([5], bfloat16))]

    narrow = {"dtype": bfloat16}
    result = Rig(one_worker(body, floor, narrow, narrow), dtype=bfloat16)()
    np.testing.assert_array_equal(result.astype(int), np.maximum(X, 5))
