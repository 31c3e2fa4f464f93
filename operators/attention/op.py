"""Attention on the NPU: checks the operands, lays them out and calls the design."""

import math
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from iron_analyze.operators.attention.design import attention
from iron_analyze.operators.attention.header import header_words, pack_header
from iron_analyze.operators.attention.planning import plan
from iron_analyze.operators.attention.problem import Mask, Problem
from iron_analyze.operators.attention.tiling import Tiling
from iron_analyze.operators.attention.transfers import tensor_sizes
from iron_analyze.operators.common.host import from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine, round_up

Array = NDArray[Any]

_SIZE_STEP = 16
_SMALLEST_BUCKET = 64
_NO_BIAS = np.zeros(0, bfloat16)


class Attention:
    """softmax(cap(scale * q @ k.T) + bias + mask) @ v.

    The queries are at the last of the keys' positions. `scale` defaults to 1 / sqrt(head size).
    A causal `window` holds that many keys, and a two-sided one that many on each side. With
    `chunk`, a query sees only its own run of that many keys.
    """

    def __init__(
        self,
        *,
        scale: float | None = None,
        causal: bool = False,
        window: int | None = None,
        chunk: int | None = None,
        soft_cap: float | None = None,
    ) -> None:
        for name, value in {"window": window, "chunk": chunk, "soft_cap": soft_cap}.items():
            if value is not None and not value > 0:
                raise ValueError(f"attention needs {name} above 0, or None; found {value}")
        self._scale, self._soft_cap, self._causal = scale, soft_cap, causal
        self._features = {"window": window, "chunk": chunk, "soft_cap": soft_cap}
        self._mask = Mask.of(causal, window, chunk)

    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        bias: Array | None = None,
        sinks: Array | None = None,
        *,
        length: int | None = None,
    ) -> Array:
        """q is (batch, heads, queries, size), and k and v are (batch, KV heads, keys, size).

        `bias` broadcasts to (batch, heads, queries, keys), and `sinks` has a logit for each head.
        With `length`, k and v are a preallocated cache, and only that many keys count.
        """
        _check_operands(q, k, v, bias, sinks, length)
        (batch, heads, queries, head_dim), (_, kv_heads, keys, value_dim) = q.shape, v.shape
        scale = 1 / math.sqrt(max(head_dim, 1)) if self._scale is None else self._scale
        check_limits(
            __file__,
            "attention",
            batch=batch,
            heads=heads,
            queries=queries,
            keys=keys,
            head_dim=head_dim,
            value_dim=value_dim,
            scale=scale,
            bias=bias is not None,
            sinks=sinks is not None,
            **self._features,
        )
        if bias is not None:
            bias = _distinct_bias(bias, (batch, heads, queries, keys), heads // kv_heads)
        if length is not None:
            pitch, keys = keys, length
            fewest, most = self._bucket(keys)
            most = min(most, pitch)
        elif self._causal and queries < keys:
            # A cache that grows is padded, so that one design serves many steps.
            unseen = self._mask.span(keys - queries, keys - 1, keys).start
            unseen -= unseen % (self._mask.chunk or 1)
            k, v, keys = k[:, :, unseen:], v[:, :, unseen:], keys - unseen
            bias = None if bias is None else bias[..., unseen:]
            fewest, most = self._bucket(keys)
            pitch = most
        else:
            fewest = most = pitch = keys
        problem = Problem(
            groups=batch * kv_heads,
            group_heads=heads // kv_heads,
            queries=queries,
            fewest_keys=fewest,
            most_keys=most,
            key_pitch=pitch,
            head_dim=round_up(head_dim, _SIZE_STEP),
            value_dim=round_up(value_dim, _SIZE_STEP),
            mask=self._mask,
            capped=self._soft_cap is not None,
            bias_heads=0 if bias is None else bias.shape[0] * bias.shape[1],
            header_words=header_words(0 if sinks is None else heads),
        )
        tiling = plan(problem, Machine.current())
        header = pack_header(tiling, heads, keys, scale, self._soft_cap, sinks)
        return _launch(tiling, header, q, k, v, bias)

    def _bucket(self, keys: int) -> tuple[int, int]:
        """The fewest and most keys of one design. They differ by a 16th of those read, or 64."""
        read = len(self._mask.span(keys - 1, keys - 1, keys))
        step = max(_SMALLEST_BUCKET, 1 << max(read.bit_length() - 5, 0))
        most = round_up(keys, step)
        return most - step + 1, most


def _launch(
    tiling: Tiling, header: Array, q: Array, k: Array, v: Array, bias: Array | None
) -> Array:
    problem, sizes = tiling.problem, tensor_sizes(tiling)
    bias_shape = () if bias is None else (*bias.shape[:3], problem.bias_pitch)
    out = iron.zeros(sizes["out"], dtype=bfloat16)
    attention(
        to_device(header, size=sizes["header"]),
        to_device(q, (*q.shape[:3], problem.head_dim), sizes["q"]),
        to_device(k, (*k.shape[:2], problem.key_pitch, problem.head_dim), sizes["k"]),
        to_device(v, (*v.shape[:2], problem.key_pitch, problem.value_dim), sizes["v"]),
        to_device(_NO_BIAS if bias is None else bias, bias_shape, sizes["bias"]),
        out,
        tiling=tiling,
    )
    padded = (tiling.sheets, tiling.result_pitch, problem.value_dim)
    result = from_device(out, (tiling.sheets, tiling.sheet_rows, v.shape[3]), padded)
    return result.reshape(*q.shape[:3], -1)


def _check_operands(
    q: Array, k: Array, v: Array, bias: Array | None, sinks: Array | None, length: int | None
) -> None:
    for name, operand in {"q": q, "k": k, "v": v, "bias": bias}.items():
        if operand is not None and (operand.dtype != bfloat16 or operand.ndim != 4):
            found = f"{operand.dtype} {operand.shape}"
            raise ValueError(f"attention needs {name} as bfloat16 with 4 axes, found {found}")
    batch, heads, _, head_dim = q.shape
    _, kv_heads, keys, _ = k.shape
    if k.shape != (batch, kv_heads, keys, head_dim) or v.shape[:3] != k.shape[:3]:
        raise ValueError(
            f"attention's q {q.shape}, k {k.shape} and v {v.shape} do not fit together"
        )
    if not kv_heads or heads % kv_heads:
        raise ValueError(f"attention cannot share {kv_heads} KV heads among {heads} heads")
    if sinks is not None and sinks.shape != (heads,):
        raise ValueError(f"attention needs a sink for each of {heads} heads, found {sinks.shape}")
    if length is not None and not 1 <= length <= keys:
        raise ValueError(f"attention needs a length from 1 to the cache's {keys}, found {length}")


def _distinct_bias(bias: Array, shape: tuple[int, int, int, int], group_heads: int) -> Array:
    """The shortest start of the broadcast bias that the rest repeats, in whole groups of heads."""
    if any(size not in (1, full) for size, full in zip(bias.shape, shape, strict=True)):
        raise ValueError(f"attention's bias {bias.shape} does not broadcast to {shape}")
    heads = group_heads if bias.shape[:2] == (1, 1) else shape[1]
    return np.broadcast_to(bias, (bias.shape[0], heads, *shape[2:]))
