"""The gated delta rule of Qwen3.5, Qwen3-Next and Kimi Linear, for prefill and decode."""

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import LANES, round_up
from iron_analyze.operators.common.recurrence.launching import by_group, in_blocks, launch, measure
from iron_analyze.operators.common.recurrence.tiling import Field, Recurrence, float_word
from iron_analyze.operators.gated_delta_rule.design import gated_delta_rule

_SCRATCH_BYTES = 3264


class GatedDeltaRule:
    """With `l2_norm`, each query and key is first scaled to length 1."""

    def __init__(self, *, l2_norm: bool = True) -> None:
        self.l2_norm = bool(l2_norm)

    def __call__(
        self, q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array | None = None
    ) -> tuple[Array, Array]:
        """Returns the results, shaped like `v`, and the new float32 state.

        `g` is the logarithm of the decay. With a fourth axis, it has one for each key channel.
        """
        per_channel = np.ndim(g) == 4
        sizes = measure(
            "g beta state",
            q=(q, "batch tokens key_heads key_dim"),
            k=(k, "batch tokens key_heads key_dim"),
            v=(v, "batch tokens heads value_dim"),
            g=(g, "batch tokens heads" + " key_dim" * per_channel),
            beta=(beta, "batch tokens heads"),
            state=(state, "batch heads key_dim value_dim"),
        )
        check_limits(__file__, "gated_delta_rule", **sizes, channel_decay=per_channel)
        batch, tokens, heads, value_dim = v.shape
        key_heads, key_dim = k.shape[2:]
        if heads % key_heads:
            raise ValueError(f"the {key_heads} key heads must divide the {heads} heads")
        shape = (batch, heads, key_dim, value_dim)
        state = np.zeros(shape, np.float32) if state is None else state
        fields = {
            "q": by_group(q.repeat(heads // key_heads, 2)),
            "k": by_group(k.repeat(heads // key_heads, 2)),
            "g": by_group(g if per_channel else g[..., None]),
            "beta": by_group(beta[..., None]),
            "v": in_blocks(by_group(v)),
        }
        recurrence = self._recurrence(key_dim, per_channel)
        y, new = launch(gated_delta_rule, recurrence, fields, state.reshape(-1, *shape[2:]))
        y = y.reshape(batch, heads, tokens, value_dim).swapaxes(1, 2)
        return np.ascontiguousarray(y), new.reshape(shape)

    def _recurrence(self, key_dim: int, per_channel: bool) -> Recurrence:
        rows = round_up(key_dim, LANES)
        return Recurrence(
            shared=(
                Field("q", bfloat16, rows),
                Field("k", bfloat16, rows),
                Field("g", np.float32, rows if per_channel else 1),
                Field("beta", np.float32, 1),
            ),
            own=(Field("v", bfloat16, LANES),),
            rows=rows,
            transposed=False,
            scratch_bytes=_SCRATCH_BYTES,
            token_cycles=(130, (16 if per_channel else 5.5) * rows + 160),
            tile_cycles=(500, 3.3 * rows),
            options=(self.l2_norm + 2 * per_channel, float_word(key_dim**-0.5)),
        )
