"""The pytest option that runs tests on the emulator. Every pytest run loads this file."""

from contextlib import ExitStack

import pytest

from iron_analyze.emulator.devices import NPUS


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("iron-analyze").addoption(
        "--emulate-npu",
        choices=list(NPUS),
        help="run aie.iron designs on the CPU, under the rules of this device",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts this early because a conftest.py may import `aie`."""
    if device := early_config.known_args_namespace.emulate_npu:
        from iron_analyze.emulator.session import emulate

        stack = ExitStack()
        early_config.add_cleanup(stack.close)
        stack.enter_context(emulate(device))


def pytest_report_header(config: pytest.Config) -> list[str]:
    device = config.getoption("emulate_npu")
    return [f"iron-analyze: emulating {device}"] if device else []
