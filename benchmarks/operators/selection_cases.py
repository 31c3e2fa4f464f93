"""Top-k and copies of single elements at the sizes of real layers."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.operators.measuring import Case, Work
from iron_analyze.operators.common.testing import normal
from iron_analyze.operators.rearrange.op import Rearrange
from iron_analyze.operators.rearrange.reference import reference as rearrange
from iron_analyze.operators.top_k.op import TopK
from iron_analyze.operators.top_k.reference import reference as top_k


def choosing(layer, rows, width, k, dtype=np.float32):
    def prepare():
        x = np.random.default_rng(0).standard_normal((rows, width), np.float32).astype(dtype)
        size = x.nbytes + rows * k * (x.itemsize + 4)
        return Work(partial(TopK(k=k), x), top_k(x, k), size, relative_l2=0)

    return Case("top_k", f"{layer}: {k} of {rows}x{width}, {np.dtype(dtype)}", prepare)


def copying(layer, rows, widths, make_places):
    def prepare():
        sources = [normal(rows, width, seed=seed) for seed, width in enumerate(widths)]
        places = make_places()
        read = np.unique(places[places >= 0]).size
        run = partial(Rearrange(), *sources, places=places)
        expected = rearrange(*sources, places=places)
        return Work(run, expected, 2 * rows * (read + places.size), relative_l2=0)

    return Case("rearrange", f"{layer}: {rows} rows of {'+'.join(map(str, widths))}", prepare)


def stacked(count, width):
    return np.arange(count * width).reshape(count, width).T


def padded(width, *sides, **settings):
    return np.pad(np.arange(width), sides, **settings)


def by_distance(tokens, distances):
    """Each query picks from its own row by how far back the key is."""
    position = np.arange(tokens)
    back = np.clip(position[:, None] - position, 0, distances - 1)
    return back + distances * position[:, None]


CASES = [
    choosing("DeepSeek-V3.2 indexer, prefill", 2048, 2048, 2048),
    choosing("DeepSeek-V3.2 indexer, decode", 1, 2049, 2048),
    choosing("DeepSeek-V3.2 indexer, 128 queries at 16k", 128, 16_384, 2048),
    choosing("DeepSeek-V3.2 indexer, decode at 128k", 1, 131_073, 2048),
    choosing("Qwen4 indexer, prefill", 2048, 512, 512),
    choosing("RT-DETR queries", 1, 8400, 300, bfloat16),
    copying("RoFormer, stack", 18_432, [32, 32], partial(stacked, 2, 32)),
    copying("Mllama, stack", 4128, [1280] * 5, partial(stacked, 5, 1280)),
    copying("XLNet, index_select, one head", 2048, [4095], partial(np.arange, 2048)),
    copying("Inkling, cat, one head", 2048, [2048, 1], partial(np.arange, 2049)),
    copying("Inkling, pad", 1024, [2048], partial(padded, 2048, 3, 0, constant_values=-1)),
    copying("Inkling, flip", 1024, [8192], lambda: np.arange(8192).reshape(-1, 4)[:, ::-1]),
    copying("Inkling, gather, 8 heads", 8, [1024 * 512], partial(by_distance, 1024, 512)),
    copying("SEW-D, gather", 12, [249 * 512], partial(by_distance, 249, 512)),
    copying("UnivNet, reflection", 32, [240_128], partial(padded, 240_128, 3, 3, mode="reflect")),
]
