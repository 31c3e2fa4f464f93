"""Forms of a call that a kernel for its usual form does not compute."""

import pytest
import torch
from torch.nn import functional

from iron_analyze.registry import load_kernels, match
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.trace.recorder import Recorder, activation
from iron_analyze.scan.traced import operation_of


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda x: functional.max_pool2d(x, 2), "native"),
        (lambda x: functional.max_pool2d(x, 2, return_indices=True)[1] + 1, "missing"),
        (lambda x: torch.linalg.vector_norm(x, 2, 1), "native"),
        (lambda x: torch.linalg.vector_norm(x, 3, 1), "missing"),
        (lambda x: x.float().bfloat16() + x, "native"),
        (lambda x: x.to(torch.float8_e4m3fn).bfloat16() + x, "unknown"),
    ],
)
def test_only_the_form_that_a_kernel_computes_is_matched(function, status):
    with Recorder() as recorder:
        function(activation((1, 32, 8, 8), torch.bfloat16))
    operation = operation_of(group_calls(recorder.nodes)[0])
    assert match(operation, load_kernels(["bundled"], []), "npu2").status == status
