"""Prints the modelled speed of reductions, pools and group norm on seeded random shapes.

python -m benchmarks.operators.pools_untuned [-v]
"""

import argparse
import math
import random
import statistics

from benchmarks.operators.measuring import measure
from iron_analyze.emulator.session import emulate

SHAPES = 30
SMALLEST, LARGEST = 200_000, 4_000_000


def image(rng):
    return rng.choice([1, 2]), 8 * rng.randint(2, 128), rng.randint(7, 200), rng.randint(7, 200)


def reduction(rng):
    return image(rng), {
        "function": rng.choice(["mean", "max"]),
        "axis": rng.choice([1, 2, 3, (2, 3)]),
    }


def pool(rng):
    kernel, stride, padding = rng.choice(
        [(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (4, 4, 0), (5, 1, 2)]
    )
    return image(rng), {"kernel": kernel, "stride": stride, "padding": padding}


def group_norm(rng):
    return image(rng), {"groups": rng.choice([1, 4, 8, 8])}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-v", action="store_true", help="also list the shapes that miss a target")
    verbose = parser.parse_args().v
    draws = {"reduction": reduction, "max_pool": pool, "avg_pool": pool, "group_norm": group_norm}
    print(
        f"| {SHAPES} random shapes | Reach 80% | Median share | Lowest share "
        "| Fewest vector cycles |"
    )
    print("| --- " * 5 + "|")
    with emulate("npu2"):
        from benchmarks.operators.pools_cases import prepare

        for name, draw in draws.items():
            rng, results = random.Random(name), []
            while len(results) < SHAPES:
                shape, settings = draw(rng)
                if SMALLEST <= math.prod(shape) <= LARGEST:
                    results.append(last := measure(prepare(name, shape, settings), "npu2"))
                    if verbose and (last.roofline_share < 0.8 or last.vector_share < 0.9):
                        print(shape, settings, f"{last.roofline_share:.0%} {last.vector_share:.0%}")
            shares = [each.roofline_share for each in results]
            print(
                f"| {name} | {sum(share >= 0.8 for share in shares)} "
                f"| {statistics.median(shares):.0%} | {min(shares):.0%} "
                f"| {min(each.vector_share for each in results):.0%} |"
            )


if __name__ == "__main__":
    main()
