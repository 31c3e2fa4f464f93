"""Runs each folder's test.py in a child process, so that a crash or a hang costs one test."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from iron_analyze.emulator.devices import DEFAULT_NPU, NPUS
from iron_analyze.emulator.errors import EmulatorError
from iron_analyze.emulator.testing.results import TestResult

TEST_FILE = "test.py"

_POLL_S = 0.02
_LOG_LINES = 8
_PYTEST_FINISHED = (0, 1, 5)  # All passed, some failed, none collected.
_ATTACHED_DEVICE = "import aie.iron as iron; print(type(iron.get_current_device()).__name__)"


@dataclass(frozen=True)
class Settings:
    device: str
    hardware: bool
    keyword: str | None
    timeout_s: float


def find_operators(paths: Iterable[Path]) -> list[Path]:
    """Each path is an operator's folder, its test.py, or a folder of operators."""
    folders = []
    for path in paths:
        if not path.exists():
            raise EmulatorError(f"{path} does not exist")
        files = [path] if path.name == TEST_FILE else list(path.glob(TEST_FILE))
        if not (files := files or sorted(path.glob(f"*/{TEST_FILE}"))):
            raise EmulatorError(
                f"{path} has no {TEST_FILE}, nor has any folder in it"
                if path.is_dir()
                else f"{path} is not a folder",
                "give an operator's folder, or a folder of them",
            )
        folders += [file.parent for file in files]
    return list({folder.resolve(): folder for folder in folders}.values())


def choose_device(requested: str | None, hardware: bool) -> str:
    if requested is not None and requested not in NPUS:
        raise EmulatorError(f"unknown device {requested!r}", f"choose from {', '.join(NPUS)}")
    if not hardware:
        return requested or DEFAULT_NPU
    probe = subprocess.run(
        [sys.executable, "-c", _ATTACHED_DEVICE], capture_output=True, text=True, check=False
    )
    if probe.returncode:
        raise EmulatorError(
            f"--hardware needs mlir-aie: {''.join(probe.stderr.strip().splitlines()[-1:])}",
            "install XRT with the NPU driver, and the mlir_aie (1.4.2 or newer) and llvm-aie "
            "wheels from the releases of https://github.com/Xilinx/mlir-aie",
        )
    found = [name for name in NPUS if name.upper() in probe.stdout]
    if not found:
        raise EmulatorError("mlir-aie finds no NPU", "check the driver with `xrt-smi examine`")
    if requested not in (None, *found):
        raise EmulatorError(f"the attached NPU is {found[0]}, not {requested}")
    return found[0]


def run_tests(folder: Path, settings: Settings) -> Iterator[TestResult]:
    """Yields each result as it comes. After a crash, a new child goes on with the next test."""
    finished = 0
    while True:
        running = None
        for event in _run_child(folder, settings, finished):
            if "refused" in event:
                raise EmulatorError(event["refused"])
            if "started" in event:
                running = event["started"]
            elif "result" in event:
                running, finished = None, finished + 1
                yield TestResult(**event["result"])
                if event["result"]["name"] == TEST_FILE:
                    return
            else:
                finished += 1
                yield TestResult(running or TEST_FILE, "failed", event["stopped"])
        if running is None:
            return


def _command(settings: Settings, events: Path, finished: int) -> list[str]:
    command = [sys.executable, "-m", "pytest", TEST_FILE, "-q", "--tb=line", "--color=no"]
    command += ["-o", "addopts=", "-p", "no:cacheprovider"]
    command += ["-p", "iron_analyze.emulator.testing.observer"]
    command += [f"--events={events}", f"--already-run={finished}", f"-k={settings.keyword or ''}"]
    if not settings.hardware:
        command += ["-p", "iron_analyze.emulator.pytest_plugin", f"--emulate-npu={settings.device}"]
    return command


def _run_child(folder: Path, settings: Settings, finished: int) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        events, log = Path(scratch, "events"), Path(scratch, "log")
        events.touch()
        with events.open(encoding="utf-8") as reader, log.open("wb") as output:
            child = subprocess.Popen(
                _command(settings, events, finished),
                cwd=folder,
                # Other plugins and options slow the start, or leave out tests that we vouch for.
                env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            try:
                yield from _follow(child, reader, log, settings.timeout_s)
            finally:
                child.kill()
                child.wait()


def _follow(
    child: subprocess.Popen[bytes], events: TextIO, log: Path, timeout_s: float
) -> Iterator[dict[str, Any]]:
    unread, in_test, last_event = "", False, time.monotonic()
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_S)
        *lines, unread = (unread + events.read()).split("\n")
        for event in map(json.loads, lines):
            in_test = "started" in event
            yield event
            last_event = time.monotonic()
        if child.returncode is not None:
            if in_test or child.returncode not in _PYTEST_FINISHED:
                yield {"stopped": _describe_exit(child.returncode, log)}
            return
        if time.monotonic() - last_event > timeout_s:
            yield {"stopped": f"stopped after {timeout_s:g} s\nhint: --timeout allows more"}
            return


def _describe_exit(status: int, log: Path) -> str:
    if status < 0:
        return f"the test's process crashed: {signal.strsignal(-status)}"
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return "\n".join([f"the test's process ended with status {status}", *lines[-_LOG_LINES:]])
