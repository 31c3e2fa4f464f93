"""Prints each bundled operator's error and modelled speed, as a Markdown table.

    python -m benchmarks.operators [TOPIC...] [--device npu1|npu2] [-k TEXT]

A topic is a module here named `TOPIC_cases.py`, with a list `CASES`.
"""

import argparse
import importlib
from pathlib import Path

from benchmarks.operators.measuring import measure
from iron_analyze.emulator.devices import DEFAULT_NPU, NPUS
from iron_analyze.emulator.session import emulate

TOPICS = sorted(
    path.stem.removesuffix("_cases") for path in Path(__file__).parent.glob("*_cases.py")
)
HEADINGS = (
    "Operator",
    "Shape",
    "Error",
    "Cosine",
    "L1, KiB",
    "Modelled, µs",
    "Bound by",
    "Roofline share",
    "Vector cycles",
)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    parser.add_argument("--device", choices=list(NPUS), default=DEFAULT_NPU)
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with this in their name")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"no topic {', '.join(sorted(unknown))}; choose from {', '.join(TOPICS)}")
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    with emulate(options.device):
        for topic in options.topics or TOPICS:
            for case in importlib.import_module(f"benchmarks.operators.{topic}_cases").CASES:
                if options.k in f"{case.operator} {case.shape}":
                    result = measure(case.prepare(), options.device)
                    print_row(
                        case.operator,
                        case.shape,
                        f"{result.error:.2%}",
                        f"{result.cosine:.6f}",
                        f"{result.l1_bytes / 1024:.0f}",
                        f"{result.seconds * 1e6:,.0f}",
                        result.bound,
                        f"{result.roofline_share:.0%}",
                        f"{result.vector_share:.0%}",
                    )


if __name__ == "__main__":
    main()
