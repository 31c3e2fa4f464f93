"""Operations whose results are elements of their inputs: top-k, and copies that DMA cannot do."""

import inspect
import math

import torch

from iron_analyze.operators.common.streams import WORD
from iron_analyze.running.launcher import Float32, Launcher, UnboundError
from iron_analyze.scan.recognise.group import Group, narrowest_type
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Node, Use, Value
from iron_analyze.scan.trace.values import run_node


def select(group: Group, values: Replay, launch: Launcher) -> None:
    node = group.nodes[0]
    if node.name not in ("topk", "sort"):
        raise UnboundError(f"{node.name} cannot be launched")
    scores = values.get(node.inputs[0])
    is_wide = narrowest_type(node.inputs[0]) == torch.float32
    # Axes of length 1 may follow the one that is searched.
    if group.attributes["inner"] == 1 and scores.shape[-1:] != (group.attributes["width"],):
        scores = scores.reshape(-1, group.attributes["width"])
    best, indices = launch(Float32(scores) if is_wide else scores)
    values.put(node.outputs[1], indices)
    # The last result is the one that is compared, and torch breaks ties in no stated way.
    values.put(node.output, best)


def copy(group: Group, values: Replay, launch: Launcher) -> None:
    takes_places = "places" in inspect.signature(launch.operator.__call__).parameters
    if group.attributes["run"] % WORD == 0 or not takes_places:
        raise UnboundError("it only moves data")
    node = group.nodes[0]
    # Whole storages go to the device, as the host would have to copy a view's elements together.
    moved = dict.fromkeys(use.value for use in node.inputs if _is_moved(node, use))
    sources = {value: values.storage(value) for value in moved}
    places, fill = _places(node, sources, values)
    sizes = [len(source) for source in sources.values()]
    rows, places = _shared_by_rows(places, sizes)
    operands = (source.float().view(rows, len(source) // rows) for source in sources.values())
    values.put(node.output, launch.but(fill=fill)(*operands, places=places))


def _is_moved(node: Node, use: Use) -> bool:
    """Otherwise it says where the elements go."""
    return use.value.dtype.is_floating_point or node.name in ("cat", "stack")


def _places(
    node: Node, sources: dict[Value, torch.Tensor], values: Replay
) -> tuple[torch.Tensor, float]:
    """Where in the sources, laid end to end, each result is; -1 where it is the constant.

    The call is made on the elements' numbers. A constant does not change its sign with them.
    """
    sizes = [len(source) for source in sources.values()]

    def numbered(sign: int) -> torch.Tensor:
        numbers = sign * torch.arange(1, sum(sizes) + 1, dtype=torch.float64)
        parts = {v: part.clone() for v, part in zip(sources, numbers.split(sizes), strict=True)}

        def operand(use: Use) -> torch.Tensor:
            is_moved = _is_moved(node, use)
            return parts[use.value].as_strided(*use.layout) if is_moved else values.get(use)

        return run_node(node, operand)[0]

    found = numbered(1)
    is_constant = (found == numbered(-1)) | found.isnan()
    fill = float(found[is_constant][0]) if is_constant.any() else 0.0
    return found.masked_fill(is_constant, 0).long() - 1, fill


def _shared_by_rows(places: torch.Tensor, sizes: list[int]) -> tuple[int, torch.Tensor]:
    """The most rows that each take the same places from their own row of every source."""
    lengths = torch.tensor(sizes)
    ends = lengths.cumsum(0)
    for axes in range(places.dim() - 1, 0, -1):
        rows = math.prod(places.shape[:axes])
        if (lengths % rows).any():
            continue
        by_row, widths = places.reshape(rows, -1), lengths // rows
        first = by_row[0]
        source = torch.bucketize(first, ends, right=True)
        steps = widths[source] * (first >= 0)
        within = first - (ends - lengths)[source]
        if (within < steps).all() and by_row.equal(first + torch.arange(rows)[:, None] * steps):
            return rows, within + (widths.cumsum(0) - widths)[source]
    return 1, places.flatten()
