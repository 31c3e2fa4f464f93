"""Worker processes, each replaced when a model crashes or hangs it."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

#: Imported model code is never freed, so a worker is retired before it grows large.
_JOBS_PER_WORKER = 100


class WorkerLostError(Exception):
    """The worker gave no answer. The message says what became of it."""


class Pool:
    """Gives each thread that calls `run` a process of its own."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._workers: dict[int, tuple[subprocess.Popen[bytes], int]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def run(self, job: Any, retire: bool = False) -> Any:
        """With `retire`, the process takes no job after this one."""
        process = self._take()
        assert process.stdin is not None and process.stdout is not None
        late = threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(self._timeout, give_up)
        timer.start()
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
            _stop(process)
            if late.is_set():
                raise WorkerLostError(f"no result after {self._timeout:g} s") from error
            raise WorkerLostError(f"its process ended with status {process.returncode}") from error
        finally:
            timer.cancel()
            if retire:
                _stop(process)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process, _ in self._workers.values():
                _stop(process)

    def _take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkerLostError("the survey was stopped")
            process, jobs = self._workers.get(threading.get_ident(), (None, 0))
            if process is None or process.poll() is not None or jobs >= _JOBS_PER_WORKER:
                if process is not None:
                    _stop(process)
                process, jobs = _start(), 0
            self._workers[threading.get_ident()] = (process, jobs + 1)
            return process


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # -P keeps files in the current folder from shadowing installed modules.
        [sys.executable, "-P", "-m", "iron_analyze.surveying.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
