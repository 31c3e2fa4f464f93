"""State-space scans and the delta rule. A decode step is a sequence of one token."""

import torch

from iron_analyze.running.bindings.windows import argument
from iron_analyze.running.launcher import Float32, Launcher
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.replay import Replay


class _Arguments:
    def __init__(self, group: Group, values: Replay) -> None:
        self.node, self.values = group.nodes[0], values

    def optional(self, name: str, *shape: int) -> torch.Tensor | None:
        found = argument(self.node, name, self.values)
        return None if found is None else found.reshape(shape)

    def tensor(self, name: str, *shape: int) -> torch.Tensor:
        return self.values.get(self.node.argument(name)).reshape(shape)

    def or_zeros(self, names: str, *shape: int) -> Float32:
        """The first of `names` that was given. A decode step may spell out a value per head."""
        given = (argument(self.node, name, self.values) for name in names.split())
        found = next((tensor for tensor in given if tensor is not None), torch.zeros(shape))
        return Float32(found.reshape(*shape, -1)[..., 0].float())

    def state(self) -> Float32:
        shape = self.node.outputs[1].layout.shape
        return self.or_zeros("state initial_state initial_states", *shape)

    def deliver(self, results: tuple[torch.Tensor, torch.Tensor]) -> None:
        for value, result in zip(self.node.outputs, results, strict=True):
            self.values.put(value, result)


def selective_scan(group: Group, values: Replay, launch: Launcher) -> None:
    given, sizes = _Arguments(group, values), group.attributes
    batch, channels, states = sizes["batch"], sizes["channels"], sizes["state_size"]
    results = launch(
        *(given.tensor(name, batch, channels, -1) for name in ("hidden_states", "dt")),
        given.or_zeros("A", channels, states),
        *(given.tensor(name, batch, states, -1) for name in "BC"),
        given.or_zeros("D", channels),
        given.or_zeros("delta_bias dt_bias", channels),
        given.state(),
        z=given.optional("z", batch, channels, -1),
    )
    given.deliver(results)


def ssd_scan(group: Group, values: Replay, launch: Launcher) -> None:
    given, sizes = _Arguments(group, values), group.attributes
    steps, heads = (sizes["batch"], sizes["tokens"]), sizes["heads"]
    results = launch(
        given.tensor("hidden_states", *steps, heads, -1),
        given.tensor("dt", *steps, heads, -1)[..., 0],
        given.or_zeros("A", heads),
        *(given.tensor(name, *steps, sizes["groups"], -1) for name in "BC"),
        given.or_zeros("D", heads),
        given.or_zeros("dt_bias", heads),
        given.state(),
        z=given.optional("z", *steps, heads, -1),
    )
    given.deliver(results)


def gated_delta_rule(group: Group, values: Replay, launch: Launcher) -> None:
    given = _Arguments(group, values)
    names = ("query", "key", "value", "g", "beta")
    q, k, v, decay, beta = (values.get(given.node.argument(name)) for name in names)
    given.deliver(launch(q, k, v, Float32(decay.float()), beta, given.state()))
