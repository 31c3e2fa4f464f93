"""Tells whether a router computes what its attributes say, by running both on random scores."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Layout, Node, Origin, Use, Value, whole

_TOKENS = 64
_SCORINGS: Mapping[str | None, Callable[[torch.Tensor], torch.Tensor]] = {
    None: torch.clone,
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: x.softmax(-1),
}


class _OnRandomScores(Replay):
    """Runs only the first tokens, with random numbers for the scores and for every weight."""

    def __init__(self, nodes: Collection[Node], tokens: int, experts: int, seed: int) -> None:
        super().__init__()
        self.nodes, self.tokens = nodes, tokens
        self.kept = _TOKENS if tokens > max(experts, _TOKENS) else tokens
        self.generator = torch.Generator().manual_seed(seed)

    def resize(self, layout: Layout) -> Layout:
        for axis in range(len(layout.shape) * (self.kept < self.tokens)):
            if math.prod(layout.shape[: axis + 1]) == self.tokens:
                return layout._replace(shape=(*[1] * axis, self.kept, *layout.shape[axis + 1 :]))
        return layout

    def is_leaf(self, value: Value) -> bool:
        outside = value.origin != Origin.KNOWN and value.node not in self.nodes
        return outside or super().is_leaf(value)

    def leaf(self, value: Value) -> torch.Tensor:
        if value.origin == Origin.KNOWN:
            return super().leaf(value)
        spread = 1.0 if value.origin == Origin.ACTIVATION else 0.1
        return spread * torch.randn(self.resize(value.layout).size, generator=self.generator)

    def compute(self, node: Node) -> list[torch.Tensor]:
        # A call that makes a tensor from sizes alone makes it for all tokens.
        shapes = (self.resize(value.layout).shape for value in node.outputs)
        results = zip(super().compute(node), shapes, strict=True)
        return [result[tuple(map(slice, shape))] for result, shape in results]


def routing_scale(
    nodes: Collection[Node], parts: Mapping[str, Any], attributes: Mapping[str, Any]
) -> float | None:
    """The constant by which the weights exceed the standard ones; None if they differ otherwise.

    `nodes` lead from the logits to the weights and indices that `parts` names.
    """
    if attributes["scoring"] not in _SCORINGS or parts["weights"] is None:
        return None
    tokens, experts = attributes["tokens"], attributes["experts"]
    pairs = []
    with _disable_current_modes():
        for seed in range(max(8 // tokens, 1)):
            replay = _OnRandomScores(nodes, tokens, experts, seed)
            try:
                pairs.append(_both_weights(replay, parts, attributes))
            except (RuntimeError, IndexError, TypeError, AttributeError):
                return None
        found, standard = map(torch.cat, zip(*pairs, strict=True))
        scale = float(found.sum() / standard.sum())
        same = torch.allclose(found, scale * standard, rtol=1e-4, atol=1e-7)
    return float(f"{scale:.5g}") if same else None


def _both_weights(
    replay: Replay, parts: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The model's weights and the standard ones, as a row of all experts for each token."""

    def rows(use: Use, width: int) -> torch.Tensor:
        return replay.get(use).reshape(-1, width)

    experts, top_k = attributes["experts"], attributes["top_k"]
    logits = rows(whole(parts["logits"]), experts)
    bias = parts["selection_bias"]
    standard = _standard(logits, rows(bias, experts)[0] if bias else 0, attributes)
    if parts["weights"].layout.size == parts["logits"].layout.size and top_k < experts:
        return rows(whole(parts["weights"]), experts), standard
    chosen, weights = (rows(whole(parts[name]), top_k) for name in ("indices", "weights"))
    return torch.zeros_like(logits).scatter(1, chosen, weights), standard


def _standard(
    logits: torch.Tensor, bias: torch.Tensor | int, attributes: Mapping[str, Any]
) -> torch.Tensor:
    score = _SCORINGS[attributes["scoring"]]
    scores = score(logits) if attributes["scores_first"] else logits
    ranks = scores + bias
    if groups := attributes["groups"]:
        grouped = ranks.unflatten(1, (groups, -1))
        merits = grouped.topk(attributes["group_best"]).values.sum(-1)
        kept = torch.zeros_like(merits).scatter(1, merits.topk(attributes["top_groups"]).indices, 1)
        ranks = grouped.masked_fill(kept[..., None] == 0, -math.inf).flatten(1)
    chosen = ranks.topk(attributes["top_k"]).indices
    weights = scores.gather(1, chosen)
    weights = weights if attributes["scores_first"] else score(weights)
    if attributes["renormalize"]:
        weights = weights / weights.sum(-1, keepdim=True)
    return torch.zeros_like(logits).scatter(1, chosen, weights)
