"""The definition of `moe_router`, in float64."""

import numpy as np

from iron_analyze.operators.common.host import Array


def reference(
    x: Array,
    w: Array,
    bias: Array | None = None,
    selection_bias: Array | None = None,
    *,
    top_k: int,
    scoring: str | None = "softmax",
    scores_first: bool = True,
    renormalize: bool = False,
    groups: int | None = None,
    top_groups: int | None = None,
    group_best: int | None = 1,
    scale: float = 1.0,
) -> tuple[Array, Array]:
    logits = x.astype(np.float64) @ w.astype(np.float64)
    if bias is not None:
        logits += bias.astype(np.float64)
    scores = _score(logits, scoring) if scores_first else logits
    ranks = scores if selection_bias is None else scores + selection_bias.astype(np.float64)
    if groups:
        grouped = ranks.reshape(len(x), groups, -1)
        merits = -np.sort(-grouped)[..., :group_best].sum(-1)
        is_kept = np.argsort(_best_first(merits)) < (top_groups or groups)
        ranks = np.where(is_kept[..., None], grouped, -np.inf).reshape(len(x), -1)
    indices = _best_first(ranks)[:, :top_k]
    weights = np.take_along_axis(scores, indices, -1)
    if not scores_first:
        weights = _score(weights, scoring)
    if renormalize:
        weights /= weights.sum(-1, keepdims=True)
    return scale * weights, indices


def _best_first(ranks: Array) -> Array:
    return np.argsort(-ranks, kind="stable")


def _score(logits: Array, scoring: str | None) -> Array:
    if scoring is None:
        return logits
    if scoring == "sigmoid":
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)))
