"""Each rule of the device refuses just past its limit, and says what it found."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.session import emulate
from iron_analyze.emulator.simulation import cores
from tests.emulator.designs import (
    TILE,
    Rig,
    TensorAccessPattern,
    Tile,
    add_one,
    array,
    fifo,
    from_name,
    iron,
    kernels,
    no_worker,
    one_worker,
    range_,
    refusal,
)


def l1_bytes(build):
    with record_launches() as launches:
        Rig(build)()
    return launches[0].cores[0].l1_bytes


@pytest.mark.parametrize(("depth", "buffers"), [(1, 1), (2, 2), (8, 2)])
def test_a_core_gets_buffers_by_its_largest_acquire_whatever_the_depth(depth, buffers):
    assert l1_bytes(one_worker(source={"depth": depth})) == 1024 + (buffers + 2) * 64


def with_depths(consumer_depth):
    def build():
        x, y = fifo("x"), fifo("y")
        ends = [x.cons(depth=consumer_depth), y.prod()]
        return [iron.Worker(add_one, [*ends, *kernels()])], x.prod(), y.cons()

    return build


def test_unequal_depths_are_taken_as_written_and_each_buffer_takes_a_descriptor():
    assert l1_bytes(with_depths(14)) == 1024 + 16 * 64
    refusal(Rig(with_depths(15)), "descriptors", "needs 17 buffer descriptors; the limit is 16")


def test_l1_holds_the_stack_and_the_buffers_to_the_byte():
    def with_buffer(words):
        return one_worker(extra=lambda: [iron.Buffer(array(words), name="table")])

    assert l1_bytes(with_buffer(16064)) == 65536
    phrases = ("needs 65568 bytes", "'table' 1 x 64260", "'x' 2 x 64", "the limit is 65536")
    refusal(Rig(with_buffer(16065)), "l1-memory", *phrases)


def test_l2_spills_to_a_neighbour_and_no_further():
    def rig(depth):
        return Rig(no_worker(65536, depth=depth), size=65536)

    assert rig(4)()[-1] == 65535
    refusal(rig(5), "l2-memory", "needs 1310720 bytes", "the limit is 524288")


def test_a_memory_tile_has_24_descriptors_for_its_even_channels():
    assert Rig(no_worker(depth=12))()[-1] == 63
    refusal(Rig(no_worker(depth=13)), "descriptors", "even channels", "26", "the limit is 24")


def test_a_memory_tile_has_six_channels_each_way():
    def build():
        x, y = fifo("x", 7 * TILE), fifo("y")
        parts = x.cons().split(range(0, 7 * TILE, TILE), obj_types=[array(TILE)] * 7)
        workers = [iron.Worker(None, [part.cons()]) for part in parts]
        return [*workers, iron.Worker(None, [y.prod()])], x.prod(), y.cons()

    refusal(Rig(build), "dma-channels", "memory tile", "7 output channels", "the limit is 6")


def test_only_a_memory_tile_splits():
    def build():
        x, y = fifo("x", 2 * TILE), fifo("y")
        parts = x.cons().split([0, TILE], Tile(0, 2), obj_types=[array(TILE)] * 2)
        workers = [iron.Worker(None, [part.cons()]) for part in parts]
        return [*workers, iron.Worker(None, [y.prod()])], x.prod(), y.cons()

    refusal(Rig(build), "placement", "Tile(0, 2) is no memory tile")


def test_a_lock_counts_to_63():
    build = one_worker(lambda *a: a[-1].wait_for_value(64), lambda: [iron.WorkerRuntimeBarrier()])
    refusal(Rig(build), "locks", "the barrier's value is 64; the limit is 63")


def test_a_core_has_16_locks():
    def rig(barriers):
        return Rig(one_worker(extra=lambda: [iron.WorkerRuntimeBarrier() for _ in range(barriers)]))

    assert rig(12)()[0] == 1
    refusal(rig(13), "locks", "needs 17 locks; the limit is 16")


@pytest.mark.parametrize(("device", "limit"), [("npu1", 8), ("npu2", 16)])
def test_the_array_has_two_host_streams_for_each_column(device, limit):
    def rig(streams):
        def build():
            inputs = [fifo(f"x{index}") for index in range(streams)]
            return [], [x.prod() for x in inputs], [x.cons().forward().cons() for x in inputs]

        def sequence(x, y, sources, results):
            for index, (source, result) in enumerate(zip(sources, results, strict=True)):
                tap = TensorAccessPattern(x.shape, index * TILE, [TILE], [1])
                source.fill(x, tap)
                result.drain(y, tap, wait=True)

        return Rig(build, sequence, size=streams * TILE)

    with emulate(device):
        np.testing.assert_array_equal(rig(limit)(), np.arange(limit * TILE))
        refusal(rig(limit + 1), "host-streams", f"{limit + 1} FIFOs", f"the limit is {limit}")


def test_workers_need_a_core_each():
    def with_idle_workers(count, **options):
        def build():
            _, *ends = no_worker()()
            return [iron.Worker(None, **options) for _ in range(count)], *ends

        return Rig(build)

    assert with_idle_workers(32)()[-1] == 63
    refusal(with_idle_workers(33), "cores", "33 workers", "the limit is 32")
    refusal(with_idle_workers(2, tile=Tile(1, 2)), "placement", "core (1, 2), which is taken")
    refusal(with_idle_workers(1, tile=Tile(0, 1)), "placement", "Tile(0, 1) is no core")
    with emulate():
        iron.set_current_device(from_name("npu2"))
        refusal(with_idle_workers(5), "cores", "5 workers", "the limit is 4")


def test_a_design_for_the_other_npu_is_refused():
    with emulate("npu2"):
        iron.set_current_device(from_name("npu1"))
        refusal(Rig(no_worker()), "device", "built for npu1")


@pytest.mark.parametrize(
    ("offset", "sizes", "strides", "rule", "phrase"),
    [
        (2, [2**23], [1], "pattern-range", "element 8388609 of a tensor of 8388608"),
        (1, [16], [1], "granularity", "the offset of the fill of 'x' is 2 bytes"),
        (0, [16, 3], [4, 1], "granularity", "innermost run of the fill of 'x' is 6 bytes"),
        (0, [4, 4], [5, 1], "granularity", "a stride of the fill of 'x' is 10 bytes"),
        (0, [4, 4], [1, 4], "granularity", "innermost stride of 4 on 2-byte elements"),
        (0, [2, 2, 2, 2, 2], [32, 16, 8, 4, 1], "pattern", "5 dimensions"),
        (0, [65, 1, 1, 16], [0, 0, 0, 1], "pattern", "is 65; the limit is 64"),
        (0, [2, 16], [0, 1], "pattern", "only the outermost of four may be 0"),
        (0, [2, 2048], [4096, 1], "pattern", "1024 words on a shim tile; the limit is 1023"),
        (0, [1024, 16], [32, 1], "pattern", "is 1024 on a shim tile; the limit is 1023"),
        (0, [2, 16], [2**21 + 2, 1], "pattern", "1048577 words on a shim tile; the limit is"),
        (0, [24], [1], "stream-totals", "48 bytes through 'x', which is no multiple"),
    ],
)
def test_host_patterns(offset, sizes, strides, rule, phrase):
    def sequence(x, y, source, result):
        source.fill(x, TensorAccessPattern(x.shape, offset, sizes, strides))
        result.drain(y, wait=True)

    error = refusal(Rig(no_worker(dtype=bfloat16), sequence, 2**23, 16, bfloat16), rule, phrase)
    lines = Path(error.location.file).read_text().splitlines()
    assert "source.fill(" in lines[error.location.line - 1]


def test_a_contiguous_transfer_may_be_of_any_size():
    def sequence(x, y, source, result):
        source.fill(x, TensorAccessPattern(x.shape, 0, [2, 2048], [2048, 1]))
        result.drain(y, wait=True)

    np.testing.assert_array_equal(Rig(no_worker(), sequence, 4096)(), np.arange(4096))


@pytest.mark.parametrize(
    ("build", "rule", "phrase"),
    [
        (no_worker(3, bfloat16), "granularity", "an object of 'x' is 6 bytes"),
        (no_worker(dims_to_stream=[(4, 5), (4, 1)]), "pattern-range", "element 18 of 16"),
        (no_worker(1024, dims_to_stream=[(1000, 1)]), "layout", "size of 1000; the limit is 512"),
        (no_worker(dims_to_stream=[(2, 0), (8, 1)]), "pattern", "integers of 1 or more"),
        (no_worker(dims_from_stream=[(16, 1)]), "layout", "shim tile, which takes no layout"),
        (one_worker(source={"repeat_count": 2}), "layout", "takes no layout or repeat_count"),
        (no_worker(repeat_count=257), "layout", "repeated 257 times; the limit is 256"),
        (
            no_worker(dtype=bfloat16, dims_to_stream=[(4, 1), (4, 4)]),
            "granularity",
            "innermost stride of 4 on 2-byte elements",
        ),
        (
            no_worker(512, tile=Tile(0, 2), dims_to_stream=[(2, 256), (256, 1)]),
            "pattern",
            "256 words on a core; the limit is 255",
        ),
        (no_worker(2**17), "pattern", "131072 words at once on a memory tile"),
        (
            one_worker(result={"dims_to_stream": [(2, 8), (2, 4), (2, 2), (2, 1)]}),
            "pattern",
            "4 dimensions on a core; the limit is 3",
        ),
    ],
)
def test_objects_and_layouts(build, rule, phrase):
    refusal(Rig(build), rule, phrase)


def in_pieces(pieces, finish_each=None):
    def sequence(x, y, source, result):
        outputs = iron.TaskGroup()
        result.drain(y, wait=True, group=outputs)
        for piece in range(pieces):
            group = outputs if finish_each is None else iron.TaskGroup()
            tap = TensorAccessPattern(x.shape, piece * TILE, [TILE], [1])
            source.fill(x, tap, wait=bool(finish_each), group=group)
            if finish_each is not None:
                group.finish()
        outputs.finish()

    return Rig(one_worker(), sequence, size=pieces * TILE)


def test_unfinished_transfers_are_limited_by_queue_and_by_descriptors():
    assert in_pieces(4)()[-1] == 64
    assert in_pieces(20, finish_each=True)()[-1] == 320
    refusal(in_pieces(5), "task-queue", "'x' has 5 unfinished transfers; the limit is 4")
    refusal(in_pieces(16), "descriptors", "holds 17 unfinished transfers", "the limit is 16")


def test_a_queued_fill_must_not_be_freed():
    refusal(in_pieces(3, finish_each=False), "freed-early", "may still need its descriptor")


def test_an_output_must_be_awaited_and_written():
    def unawaited(x, y, source, result):
        source.fill(x, wait=True)
        result.drain(y)

    refusal(Rig(one_worker(), unawaited), "not-awaited", "nothing waits for the drain of 'y'")
    only_fill = Rig(one_worker(), lambda x, y, source, result: source.fill(x))
    refusal(only_fill, "never-written", "no drain writes 'y'")
    swapped = Rig(one_worker(), lambda x, y, source, result: result.drain(x, wait=True))
    refusal(swapped, "tensor", "writes 'x', which is marked In")


def test_a_reused_output_buffer_is_poisoned_again():
    def body(source, result, *others):
        for _ in range_(3):
            add_one(source, result, *others)
        for end in (source, result):
            end.acquire(1)
            end.release(1)

    refusal(Rig(one_worker(body)), "never-written", "64 of the 256 bytes")


def test_task_groups_are_finished_and_not_mixed_with_ungrouped_transfers():
    def rig(finish):
        def sequence(x, y, source, result):
            group = iron.TaskGroup()
            source.fill(x, group=group)
            result.drain(y, wait=True)
            if finish:
                group.finish()

        return Rig(one_worker(), sequence)

    refusal(rig(finish=False), "task-group", "never finished")
    refusal(rig(finish=True), "task-group", "the drain of 'y' is in no group")


def test_at_most_16_host_buffers():
    def build():
        return *one_worker()(), *[array(TILE)] * 15

    refusal(Rig(build, lambda *_: None), "host-buffers", "takes 17 host buffers; the limit is 16")


@pytest.mark.parametrize(
    ("size", "out_size", "phrase"),
    [
        (64, 128, "the drain of 'y' has moved 256 of 512 bytes"),
        (80, 64, "1 x 64 bytes unread in 'y'"),
        (1024, 64, "the fill of 'x' has moved 512 of 4096 bytes"),
    ],
)
def test_totals_must_agree(size, out_size, phrase):
    refusal(Rig(one_worker(), size=size, out_size=out_size), "stream-totals", phrase)


def test_a_deadlock_says_who_waits_for_what():
    def sequence(x, y, source, result):
        for start in (lambda **o: source.fill(x, **o), lambda **o: result.drain(y, **o)):
            group = iron.TaskGroup()
            start(wait=True, group=group)
            group.finish()

    phrases = ("the fill of 'x' has moved 256 of 512", "core (0, 2) waits at designs.py:")
    rig = Rig(one_worker(), sequence, size=128)
    refusal(rig, "deadlock", *phrases, "for room for acquire(1) on 'y'")


def test_a_barrier_that_nobody_sets_is_a_deadlock():
    def body(*arguments):
        arguments[-1].wait_for_value(1)

    rig = Rig(one_worker(body, lambda: [iron.WorkerRuntimeBarrier()]))
    refusal(rig, "deadlock", "for a barrier at 0 to be 1")


def test_objects_are_used_only_while_held():
    def releases_twice(source, *_):
        source.acquire(1)
        source.release(2)

    def uses_after_release(source, result, add, *_):
        values = source.acquire(1)
        source.release(1)
        add(values, result.acquire(1), 0)

    refusal(Rig(one_worker(releases_twice)), "over-release", "release(2) on 'x'", "holds 1")
    refusal(Rig(one_worker(uses_after_release)), "use-after-release", "'x'")
    refusal(Rig(one_worker(lambda source, *_: source.acquire(3))), "fifo", "allows 1 to 2")
    refusal(Rig(one_worker(lambda source, *_: source.acquire(1)[TILE])), "index", "[16]")


def test_a_worker_that_never_waits_is_stopped(monkeypatch):
    monkeypatch.setattr(cores, "_MAX_ITERATIONS_WITHOUT_HOST", 1000)
    refusal(Rig(one_worker(lambda source, *_: source.acquire(1))), "spin", "over 1000 times")


def test_a_refused_launch_does_not_spoil_the_next():
    rig = Rig(one_worker(), size=80, out_size=64)
    first, second = (refusal(rig, "stream-totals") for _ in range(2))
    assert first.message == second.message
