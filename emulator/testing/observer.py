"""The pytest plugin of the child process: writes a line of JSON as each test starts and ends."""

import functools
import json
import math
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from iron_analyze.emulator.errors import EmulatorError
from iron_analyze.emulator.launches import Launch, record_launches
from iron_analyze.emulator.testing.results import Outcome, TestResult

_COMPARISONS = (
    (np.testing, "assert_allclose"),
    (np.testing, "assert_array_equal"),
    (np, "allclose"),
)
_MAX_MESSAGE_LINES = 16


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--events", help="the file to append to")
    parser.addoption("--already-run", type=int, default=0, help="tests that an earlier child ran")


def pytest_configure(config: pytest.Config) -> None:
    observer = Observer(Path(config.getoption("events")), config.getoption("already_run"))
    config.pluginmanager.register(observer)
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    for module, name in _COMPARISONS:
        patches.setattr(module, name, observer.watched(getattr(module, name)))


def relative_l2_error(actual: Any, expected: Any) -> float:
    """Elements that agree exactly, such as two infinities, add no error."""
    actual, expected = np.broadcast_arrays(np.asarray(actual, float), np.asarray(expected, float))
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(all="ignore"):
        distance = np.linalg.norm((actual - expected)[~agree])
        return float(distance and distance / np.linalg.norm(expected[np.isfinite(expected)]))


def _describe(failure: pytest.ExceptionInfo[BaseException], root: Path) -> str:
    if isinstance(failure.value, EmulatorError):
        return str(failure.value)
    if isinstance(error := failure.value, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}:{error.lineno}: SyntaxError: {error.msg}"
    # NumPy ends with the edges of both arrays, which say less than its list of mismatches.
    text = failure.exconly().partition("\n ACTUAL: array(")[0]
    lines = [line for line in text.splitlines() if line.strip()][:_MAX_MESSAGE_LINES]
    own = [entry for entry in failure.traceback if Path(entry.path).is_relative_to(root)]
    place = f"{Path(own[-1].path).name}:{own[-1].lineno + 1}: " if own else ""
    return place + "\n".join(lines)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return "expected to fail"


def _launch_as_dict(launch: Launch) -> dict[str, Any]:
    fields = asdict(launch)
    fields["modelled"]["bottleneck"] = launch.modelled.bottleneck
    return fields


class Observer:
    def __init__(self, events: Path, already_run: int) -> None:
        self._events = events
        self._already_run = already_run
        self._outcome: Outcome = "passed"
        self._message = ""
        self._errors: list[float] = []
        self._failure_text: str | None = None

    def _write(self, **event: object) -> None:
        with self._events.open("a", encoding="utf-8") as file:
            print(json.dumps(event), file=file)

    def watched(self, compare: Callable[..., Any]) -> Callable[..., Any]:
        """Learns the error against the reference from a test that knows nothing of us."""

        @functools.wraps(compare)
        def watch(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            with suppress(TypeError, ValueError):
                self._errors.append(relative_l2_error(*arguments[:2]))
            return compare(*arguments, **options)

        return watch

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        try:
            yield
        except pytest.UsageError as error:
            # This is where pytest reads -k.
            self._write(refused=" ".join(str(error).split()))
            raise
        del items[: self._already_run]

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]
    ) -> None:
        if (failure := call.excinfo) is None or self._outcome == "failed":
            return
        if isinstance(failure.value, pytest.Collector.CollectError) and failure.value.__cause__:
            failure = pytest.ExceptionInfo.from_exception(failure.value.__cause__)
        self._outcome = "failed"
        self._message = _describe(failure, node.path.parent)
        if isinstance(node, pytest.Collector):
            self._write(result=asdict(TestResult(node.path.name, "failed", self._message)))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._write(
                result=asdict(TestResult(Path(report.fspath).name, "skipped", _skip_reason(report)))
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failure_text = report.longreprtext
        elif report.skipped:
            self._outcome, self._message = "skipped", _skip_reason(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        name = item.nodeid.partition("::")[2]
        self._outcome, self._message, self._errors, self._failure_text = "passed", "", [], None
        self._write(started=name)
        with record_launches() as launches:
            result = yield
        if self._failure_text is not None and self._outcome != "failed":
            self._outcome, self._message = "failed", self._failure_text
        if launches and not item.config.getoption("emulate_npu", None):
            self._outcome, self._message = "failed", "the test ran on the emulator, not on hardware"
        stated = [value for key, value in item.user_properties if key == "relative_l2_error"]
        errors = [float(error) for error in stated or self._errors]  # type: ignore[arg-type]
        error = max(errors) if errors and all(map(math.isfinite, errors)) else None
        costs = [_launch_as_dict(launch) for launch in launches]
        self._write(result=asdict(TestResult(name, self._outcome, self._message, error, costs)))
        return result
