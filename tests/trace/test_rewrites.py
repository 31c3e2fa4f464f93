import pytest
import torch

from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.recorder import Recorder, activation


def record(function, *shapes):
    """The names of the calls, having checked that they compute what the function does."""
    with Recorder() as recorder:
        traced = [activation(shape, torch.float32) for shape in shapes]
        inputs = [tensor.use.value for tensor in traced]
        result = function(*traced)
    torch.manual_seed(0)
    real, replay = [torch.randn(shape) for shape in shapes], Replay()
    for value, tensor in zip(inputs, real, strict=True):
        replay.put(value, tensor.clone())
    torch.testing.assert_close(replay.get(result.use), function(*real))
    return {node.name for node in recorder.nodes}


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_glu_is_a_gate(dim):
    assert record(lambda x: torch.nn.functional.glu(x, dim), (4, 6, 8)) == {"sigmoid", "mul"}


def rows(*numbers):
    return torch.tensor(numbers)[:, None].expand(3, 4)


def test_adding_distinct_rows_to_zeros_only_moves_them():
    names = record(lambda x: x.new_zeros(5, 4).scatter_add_(0, rows(4, 0, 2), x), (3, 4))
    assert names == {"new_zeros", "scatter"}


def test_adding_distinct_rows_to_data_is_a_plain_sum():
    names = record(lambda base, x: base.scatter_add_(0, rows(4, 0, 2), x), (5, 4), (3, 4))
    assert names == {"gather", "add", "scatter"}


def test_a_row_named_twice_still_accumulates():
    names = record(lambda x: x.new_zeros(5, 4).scatter_add_(0, rows(2, 0, 2), x), (3, 4))
    assert "scatter_add" in names
