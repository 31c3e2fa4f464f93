"""The memory that a traced model needs besides its weights."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from iron_analyze.scan.recognise.group import Group, size_in_bytes, source
from iron_analyze.scan.trace.graph import Origin, Use, Value, whole
from iron_analyze.scan.trace.record import Pass
from iron_analyze.scan.trace.recorder import read_inputs


def state_bytes(passes: Iterable[Pass]) -> int:
    """What a decode step reads from earlier passes: the KV cache and any recurrent state."""
    carried: dict[Value, int] = {}
    for done in passes:
        own = set(done.nodes) if done.phase == "decode" else set()
        for node in own:
            if node.name == "repeat_block" or node.call is None:
                continue
            for use in read_inputs(node):
                if use.origin == Origin.ACTIVATION and use.node and use.node not in own:
                    size = use.layout.distinct * use.value.dtype.itemsize * len(node.call.paths())
                    carried[use.value] = max(carried.get(use.value, 0), size)
    return sum(carried.values())


def activation_bytes(groups: Sequence[Group]) -> int:
    """The most that is alive between operations, if each result is freed after its last use."""
    made_at = {node: step for step, group in enumerate(groups) for node in group.nodes}
    lives: dict[Value, tuple[int, int]] = {}
    for step, group in enumerate(groups):
        read = (use for node in group.nodes for use in node.inputs)
        outside = [use for use in read if made_at.get(use.node) != step]  # type: ignore[arg-type]
        for use in [*outside, *group.outputs]:
            if (value := _original(use)).origin == Origin.ACTIVATION:
                born = made_at.get(value.node, step)  # type: ignore[arg-type]
                lives[value] = (lives.get(value, (born,))[0], step)
    changes: Counter[int] = Counter()
    for value, (first, last) in lives.items():
        changes[first] += size_in_bytes(whole(value))
        changes[last + 1] -= size_in_bytes(whole(value))
    return max(itertools.accumulate(changes[step] for step in sorted(changes)), default=0)


def _original(use: Use) -> Value:
    """Changes of type and order are free, so they share the memory of what they copy."""
    return source(use).value
