"""The process that scans models for a survey: a job in and an answer out, each one pickle."""

import gc
import os
import pickle
import signal
import sys

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.scan.result import Scan, ScanOptions
from iron_analyze.scan.scanning import scan


def main() -> None:
    # The parent decides what Ctrl-C means, and nothing that a model prints may reach the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    gc.disable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()
        # What survives a scan is imported code, which later collections need not look at.
        gc.collect()
        gc.freeze()
    os._exit(0)


def _answer(source: ModelSource, options: ScanOptions, use_cache: bool) -> Scan | IronAnalyzeError:
    try:
        return scan(source, options, use_cache)
    except IronAnalyzeError as error:
        return error


if __name__ == "__main__":
    main()
