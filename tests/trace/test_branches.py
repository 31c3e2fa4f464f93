import warnings

import pytest
import torch

from iron_analyze.scan.trace.recorder import Recorder, activation


def branches(function):
    with Recorder() as recorder:
        function(activation((4,), torch.float32).exp())
    return [node.kwargs["where"] for node in recorder.nodes if node.name == "branch"]


def asserts(x):
    assert (x > 0).all()


def raises(x):
    if (x <= 0).any():
        raise ValueError


def raises_unless(x):
    if x is not None and not (x > 0).all():
        raise ValueError


def warns(x):
    if x.isnan().any():
        warnings.warn("not a number", stacklevel=1)


def clamps(x):
    if x.isinf().any():
        x = x.clamp(max=1)
    return x


def raises_or_returns(x):
    if x.isinf().any():
        if x.dim():
            return x
        raise ValueError
    return x * 2


def counts(x):
    return x[: int((x > 0).sum())]


@pytest.mark.parametrize("function", [asserts, raises, raises_unless, warns])
def test_a_check_passes_and_is_no_branch(function):
    assert branches(function) == []


@pytest.mark.parametrize("function", [clamps, raises_or_returns, counts])
def test_a_choice_between_computations_is_recorded_with_its_line(function):
    first = function.__code__.co_firstlineno
    assert branches(function)[0] == f"test_branches.py:{first + 1}"


def test_a_branch_on_positions_is_worked_out():
    taken = []
    assert branches(lambda x: taken.append(bool(torch.arange(4).sum() == 6))) == []
    assert taken == [True]
