import pytest

from iron_analyze.emulator.session import emulate


@pytest.fixture(params=["npu1", "npu2"])
def device(request):
    with emulate(request.param):
        yield request.param
