"""The process that checks models for a survey: a job in and an answer out, each one pickle."""

import gc
import os
import pickle
import signal
import sys

from iron_analyze.surveying.job import Job


def main() -> None:
    # The parent decides what Ctrl-C means, and nothing that a model prints may reach the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    gc.disable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job: Job = pickle.load(sys.stdin.buffer)
        pickle.dump(job.run(), answers)
        answers.flush()
        # What survives a scan is imported code, which later collections need not look at.
        gc.collect()
        gc.freeze()
    os._exit(0)


if __name__ == "__main__":
    main()
