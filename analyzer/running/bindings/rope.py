"""Rotary position embedding."""

import numpy as np
import torch

from iron_analyze.running.bindings.rows import repeating_rows
from iron_analyze.running.launcher import Launcher
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.recognise.rope import LinearMap, pairings
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import whole
from iron_analyze.scan.trace.indexing import flat_index


def rope(group: Group, values: Replay, launch: Launcher) -> None:
    rows, width, layout = (group.attributes[name] for name in ("rows", "width", "layout"))
    if "factors" in group.parts:
        rotated, table = torch.broadcast_tensors(*map(values.get, group.parts["factors"]))
        parts: tuple[torch.Tensor, ...] = (rotated.real, rotated.imag, table.real, table.imag)
    else:
        parts = _pairs_and_angles(group, values)
    first, second, cos, sin = (part.reshape(rows, -1) for part in parts)
    order = torch.from_numpy(pairings(width)[layout].ravel())
    x = torch.empty(rows, width).index_copy_(1, order, torch.cat([first, second], 1))
    period = repeating_rows(cos, sin)
    turned = launch(x.view(-1, period, width), cos[:period], sin[:period])
    turned = turned.reshape(rows, width)[:, order].float()
    if "factors" in group.parts:
        values.put(group.parts["result"], torch.complex(*turned.chunk(2, 1)))
    else:
        places = torch.from_numpy(pairings(width)[group.parts["pairing"]].ravel())
        values.put(group.parts["result"], x.index_copy_(1, places, turned))


def _pairs_and_angles(group: Group, values: Replay) -> tuple[torch.Tensor, ...]:
    """The first result of each pair is `first * cos - second * sin`, which gives all four."""
    result, rows, width = group.parts["result"], group.attributes["rows"], group.attributes["width"]
    positions = np.add.outer(width * np.arange(rows), pairings(width)[group.parts["pairing"]][0])
    index = flat_index(result.layout.shape, positions.ravel())
    terms = LinearMap(group.parts["steps"].__contains__).terms(whole(result), index)
    columns, offsets, weights = (
        np.concatenate([getattr(term, name) for term in terms])
        for name in ("columns", "offsets", "weights")
    )
    order = np.lexsort((offsets, columns)).reshape(-1, 2).T
    first, second = values.storage(terms[0].source.value)[torch.from_numpy(offsets[order])]
    cos, minus_sin = torch.from_numpy(weights[order]).float()
    return first, second, cos, -minus_sin
