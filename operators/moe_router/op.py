"""The router of a mixture of experts: scores the experts for each token and chooses the best."""

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import Machine
from iron_analyze.operators.common.weights import Packed, bfloat16_array, checked_bias, weight_tiles
from iron_analyze.operators.moe_router.design import moe_router
from iron_analyze.operators.moe_router.tiling import Layout, Rule, plan_routing

# In the order of `Scoring` in tables.h.
_SCORINGS = (None, "softmax", "sigmoid")
_PADDING = -1


class MoeRouter:
    """x (tokens, hidden) and w (hidden, experts) give float32 weights and int32 indices.

    Both are (tokens, top_k), best first. Of experts or groups that tie, the first wins.
    reference.py shows what each setting means.
    """

    def __init__(
        self,
        *,
        top_k: int,
        scoring: str | None = "softmax",
        scores_first: bool = True,
        renormalize: bool = False,
        groups: int | None = None,
        top_groups: int | None = None,
        group_best: int | None = 1,
        scale: float = 1.0,
    ) -> None:
        if groups and not 1 <= (top_groups or 0) <= groups:
            raise ValueError(f"top_groups must be from 1 to groups ({groups}), not {top_groups}")
        self.top_k, self.scoring, self.scores_first = top_k, scoring, scores_first
        self.renormalize, self.scale = renormalize, scale
        self.groups, self.top_groups = groups or 1, top_groups or 1
        self.group_best = group_best if groups and group_best else 1

    def pack(self, weight: Array) -> Packed:
        """Pass the result in place of `w`, so that it goes to the device only once."""
        return Packed(weight)

    def __call__(
        self,
        x: Array,
        w: Array | Packed,
        bias: Array | None = None,
        selection_bias: Array | None = None,
    ) -> tuple[Array, Array]:
        x, weight = bfloat16_array("x", x), Packed.of(w)
        if x.ndim != 2 or weight.array.ndim != 2 or x.shape[1] != len(weight.array):
            raise ValueError(
                "x must be (tokens, hidden) and w (hidden, experts), "
                f"not {x.shape} and {weight.array.shape}"
            )
        tokens, (hidden, experts) = len(x), weight.array.shape
        self._check(tokens, hidden, experts)
        biases = _biases(checked_bias(bias, experts), selection_bias, experts)
        layout, rule = Layout(hidden, experts, self.groups), self._rule(selection_bias is not None)
        plan = plan_routing(tokens, layout, rule, Machine.current())
        result = iron.zeros(plan.outputs.size, dtype=bfloat16)
        moe_router(
            to_device(x, (tokens, layout.pitch), plan.inputs.size),
            weight.on_device(layout, biases, lambda: _tiles(weight.array, biases, layout)),
            result,
            plan=plan,
        )
        halves = from_device(result, (tokens, 2, 2 * self.top_k), (tokens, 2, 2 * rule.slots))
        indices = np.searchsorted(layout.places, halves.view(np.int32)[:, 1])
        return halves.view(np.float32)[:, 0], indices.astype(np.int32)

    def _check(self, tokens: int, hidden: int, experts: int) -> None:
        check_limits(
            __file__,
            "moe_router",
            tokens=tokens,
            hidden_size=hidden,
            experts=experts,
            top_k=self.top_k,
            scoring=self.scoring,
            groups=self.groups,
            group_best=self.group_best,
        )
        if self.top_k > experts:
            raise ValueError(f"top_k must be at most the {experts} experts, not {self.top_k}")
        if experts % self.groups or experts < self.groups * self.group_best:
            raise ValueError(
                f"{experts} experts do not make {self.groups} equal groups "
                f"of at least {self.group_best}"
            )

    def _rule(self, has_selection_bias: bool) -> Rule:
        # Where it changes nothing, ranking the logits is exact, and only the chosen are scored.
        keeps_order = not has_selection_bias and self.group_best == 1
        needs_all = self.scoring == "softmax" and not self.renormalize
        return Rule(
            self.top_k,
            _SCORINGS.index(self.scoring),
            self.scores_first and (needs_all or not keeps_order),
            self.renormalize,
            self.group_best,
            self.top_groups,
            self.scale,
        )


def _biases(bias: Array | None, selection_bias: Array | None, experts: int) -> Array:
    biases = np.zeros((2, experts), np.float32)
    if bias is not None:
        biases[0] = bias
    if selection_bias is not None:
        if (shape := np.shape(selection_bias)) != (experts,):
            raise ValueError(f"selection_bias must have the shape {(experts,)}, not {shape}")
        if np.isnan(selection_bias).any():
            raise ValueError("selection_bias holds NaN")
        biases[1] = selection_bias
    return biases


def _tiles(weight: Array, biases: Array, layout: Layout) -> Array:
    """As (step down, step across, tile)."""
    matrix = np.zeros((layout.pitch, layout.columns), bfloat16)
    bias = np.zeros(layout.columns, bfloat16)
    selection = np.full(layout.columns, _PADDING, np.int32).view(np.float32)
    matrix[: layout.hidden, layout.places] = weight
    bias[layout.places], selection[layout.places] = biases
    chunks = layout.columns // layout.width
    blocks = matrix.reshape(-1, layout.depth, chunks, layout.width).swapaxes(1, 2)
    tiles = weight_tiles(blocks, bias.reshape(chunks, -1))
    tails = np.tile(selection.view(bfloat16).reshape(chunks, -1), (len(tiles), 1, 1))
    return np.concatenate([tiles, tails], axis=-1)
