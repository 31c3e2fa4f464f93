"""The design API refuses what upstream's tracing cannot express, and what is not modelled."""

import importlib
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16

from iron_analyze.emulator.errors import EmulatorError, NotModelledError
from iron_analyze.emulator.session import emulate
from tests.emulator.designs import (
    KERNELS,
    TILE,
    Rig,
    Tile,
    add_one,
    array,
    fifo,
    fill_and_drain,
    iron,
    kernels,
    no_worker,
    one_worker,
    range_,
    refusal,
)


def branches_on_index(*_):
    for index in range_(4):
        if index == 0:
            pass


def indexes_a_list(*arguments):
    for index in range_(2):
        arguments[index].acquire(1)


def loops_on_a_loaded_value(source, *_):
    range(source.acquire(1)[0])


def breaks(*_):
    for _ in range_(4):
        break


def uses_an_object_after_its_loop(source, result, add, *_):
    for _ in range_(4):
        values = source.acquire(1)
    add(values, result.acquire(1), 0)


def calls_with(*arguments):
    def body(source, result, add, *_):
        add(source.acquire(1), result.acquire(1), *arguments)

    return body


@pytest.mark.parametrize(
    ("body", "rule", "phrase"),
    [
        (branches_on_index, "traced-value", "traced once"),
        (indexes_a_list, "traced-value", "traced once"),
        (loops_on_a_loaded_value, "traced-value", "traced once"),
        (breaks, "traced-value", "break or return leaves this range_"),
        (uses_an_object_after_its_loop, "scope", "outside the range_"),
        (calls_with(), "kernel-arguments", "add is given 2 arguments"),
        (calls_with(1.5), "type", "argument 3 of add is float, which cannot stand for int32"),
        (calls_with(np.int64(1)), "type", "numpy.int64"),
        (calls_with(2**32), "type", "4294967296"),
        (lambda *_: kernels()[0](), "captured", "the kernel add"),
        (lambda *_: fifo("z").cons().acquire(1), "captured", "the consumer end of 'z'"),
        (lambda *_: iron.TaskGroup(), "context", "only in the Runtime's sequence"),
    ],
)
def test_what_a_traced_body_cannot_do(body, rule, phrase):
    refusal(Rig(one_worker(body)), rule, phrase)


def test_a_body_is_traced_once_so_python_state_does_not_advance():
    visits = []

    def body(source, result, add, *_):
        for _ in range_(4):
            visits.append(1)
            add(source.acquire(1), result.acquire(1), len(visits))
            source.release(1)
            result.release(1)

    rig = Rig(one_worker(body))
    rig()
    np.testing.assert_array_equal(rig(), np.arange(64) + 1)
    assert visits == [1]


def test_an_int_given_to_the_sequence_is_no_python_number():
    rig = Rig(lambda: (*one_worker()(), 4), lambda *arguments: range(arguments[-1]))
    refusal(rig, "traced-value")


def test_every_fifo_end_has_exactly_one_owner():
    def build(spoil):
        x, y = fifo("x"), fifo("y")
        workers = [iron.Worker(add_one, [x.cons(), y.prod(), *kernels()])]
        spoil(x, y)
        return workers, x.prod(), y.cons()

    def rig(spoil):
        return Rig(lambda: build(spoil))

    refusal(rig(lambda x, y: x.cons()), "fifo", "the consumer end of 'x' is given to no Worker")
    refusal(rig(lambda x, y: iron.Worker(None, [y.prod()])), "fifo", "already belongs to")
    refusal(rig(lambda x, y: iron.Worker(None, [x])), "fifo", "needs prod() or cons()")
    refusal(Rig(no_worker(name="x")), "name", "2 FIFOs or Buffers are named 'x'")


def test_only_the_first_prod_pins_the_producer():
    x = fifo("x")
    assert x.prod(channel=1, tile=Tile(2, 0)) is x.prod() is x.prod(tile=Tile(2, 0))
    for pin in ({"channel": 0}, {"tile": Tile(3, 0)}):
        refusal(lambda pin=pin: x.prod(**pin), "fifo", "fixed the tile and channel")


def test_a_fifo_is_in_one_link_at_most():
    def build():
        x = fifo("x")
        return [], x.prod(), x.cons().forward().cons().forward().cons()

    refusal(Rig(build), "link", "'x_fwd' is in 2 links")


def test_kernels_link_as_upstream_links_them():
    def declare(name, object_file_name):
        return iron.ExternalFunction(
            name, object_file_name, source_string=KERNELS, symbol_prefix="p"
        )

    def rig(extra):
        return Rig(one_worker(extra=lambda: [extra()]))

    made_outside = iron.ExternalFunction("other", source_string="")
    refusal(rig(lambda: made_outside), "link", "nothing in this design builds other.o")
    refusal(rig(lambda: kernels()[0]), "link", "add is declared twice")
    refusal(rig(lambda: declare("clear", "second.o")), "link", "has every function twice")


def test_a_design_is_generated_once_for_each_set_of_values_and_device():
    generated = []

    @iron.jit
    def design(x: iron.In, y: iron.Out, *, depth: iron.CompileTime[int] = 2):
        generated.append(depth)
        workers, *ends = no_worker(depth=depth)()
        runtime = iron.Runtime(fill_and_drain, [array(TILE), array(TILE), *ends])
        return iron.Program(iron.get_current_device(), runtime, workers).resolve_program()

    tensors = [iron.arange(TILE, dtype=np.int32), iron.zeros(TILE, dtype=np.int32)]
    for values in ({}, {"depth": 2}, {"depth": 3}, {"depth": 3}):
        design(*tensors, **values)
    with emulate("npu1"):
        design(*tensors)
    assert generated == [2, 3, 2]
    refusal(lambda: design(*tensors, dept=1), "compile-time", "no CompileTime parameter dept")
    refusal(lambda: design(np.zeros(TILE, np.int32), tensors[1]), "tensor", "of type ndarray")


def test_jit_parameters_follow_upstreams_rules():
    def reads_a_shape(x: iron.In):
        return x.shape

    def positional(x: iron.In, size: iron.CompileTime[int]): ...

    def unmarked(x: iron.In, size=4): ...

    refusal(lambda: iron.jit(reads_a_shape)(None), "compile-time", "x.shape is read while")
    refusal(lambda: iron.jit(positional), "compile-time", "'size' must be keyword-only")
    refusal(lambda: iron.jit(unmarked), "compile-time", "is no CompileTime[T]")


def test_a_tensor_owns_its_data_and_never_converts_it_in_silence():
    values = np.ones(4, bfloat16)
    tensor = iron.tensor(values, dtype=bfloat16)
    values[0] = 5
    assert tensor.numpy().tolist() == [1, 1, 1, 1]
    refusal(lambda: iron.tensor(values), "tensor", "holds bfloat16, but the tensor holds uint32")


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: fifo("x", pad_dimensions=[(1, 1)]), "pad_dimensions= of ObjectFifo"),
        (lambda: iron.CascadeFlow(), "aie.iron.CascadeFlow"),
        (lambda: iron.kernels.mm(), "aie.iron.kernels.mm"),
        (lambda: Rig(no_worker()).design.as_mlir(), "MLIR"),
        (lambda: Rig(no_worker()).design.compile(xclbin_path="a.xclbin"), "MLIR or device"),
        (Rig(one_worker(lambda source, *_: source.acquire(1)[2:4])), "a view of part of an array"),
        (Rig(no_worker(), lambda *_: list(range_(2))), "range_ in the runtime sequence"),
    ],
)
def test_what_is_not_modelled_says_so(use, feature):
    with pytest.raises(NotModelledError, match=f"py:\\d+: the emulator does not model {feature}"):
        use()


def test_a_missing_name_says_that_it_is_not_modelled():
    message = r"test_tracing.py:\d+: the emulator does not model aie\.iron\.Unheard"
    with emulate(), pytest.raises(ImportError, match=message):
        from aie.iron import Unheard  # noqa: F401
    with pytest.raises(AttributeError, match=message):
        iron.Unheard()


def test_compile_checks_a_design_too_large_to_launch():
    assert Rig(one_worker(), size=2**30).design.compile() == (None, None)
    refusal(Rig(one_worker(), size=2**30 + 1).design.compile, "stream-totals", "no multiple")


def test_aie_exists_only_inside_the_block():
    with emulate():
        assert importlib.import_module("aie.iron").Worker is iron.Worker
        with pytest.raises(ModuleNotFoundError, match=r"does not model aie\.dialects"):
            importlib.import_module("aie.dialects.aie")
    assert not [name for name in sys.modules if name.split(".")[0] == "aie"]
    with pytest.raises(EmulatorError, match="unknown device 'npu3'"), emulate("npu3"):
        pass
