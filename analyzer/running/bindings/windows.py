"""Convolutions, pools and norms over channels."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from iron_analyze.running.launcher import Launcher, Weight
from iron_analyze.scan.recognise.group import Group
from iron_analyze.scan.replay import Replay
from iron_analyze.scan.trace.graph import Node


def convolution(group: Group, values: Replay, launch: Launcher) -> None:
    node, padding, norm = (group.parts[name] for name in ("node", "padding", "batch_norm"))
    sizes, (signal, kernel) = group.attributes, node.inputs[:2]
    always_causal = sizes["causal"] and not launch.takes("causal")
    if padding is not None and padding.name == "cat":
        # The carried state is at the front of the signal already.
        own = list(node.argument("padding"))
        launch = launch.but(padding=own, padding_end=own, causal=False)
    elif padding is not None:
        signal = padding.inputs[0]
    x = values.get(signal)
    kept = slice(None)
    if always_causal:
        x, first = _for_causal_operator(x, launch.settings)
        kept = slice(first, first + node.output.layout.shape[-1])
    elif launch.settings["causal"]:
        x = functional.pad(x, (0, sizes["padding_end"][0]))
        launch = launch.but(padding_end=[0])
    bias = argument(node, "bias", values)
    scale = torch.ones(sizes["out_channels"])
    if norm is not None:
        scale, shift = batch_norm_affine(norm, values)
        bias = shift if bias is None else bias * scale + shift

    def folded() -> torch.Tensor:
        by_group: torch.Tensor = values.get(kernel).unflatten(0, (sizes["groups"], -1))
        channels = [1, -1] if group.kind == "conv_transpose" else [-1, 1]
        factors = scale.view(sizes["groups"], *channels, *[1] * sizes["rank"])
        return (by_group * factors).flatten(0, 1)

    statistics = norm.inputs[1:] if norm else ()
    result = launch(x, Weight((kernel, *statistics), folded), bias=bias)
    values.put((norm or node).output, result[..., kept])


def _for_causal_operator(x: torch.Tensor, settings: Mapping[str, Any]) -> tuple[torch.Tensor, int]:
    """A scaffolded operator pads the start by its reach, even where a state is there already.

    Returns its input, and which of its outputs is the layer's first.
    """
    kernel, dilation, stride, before, after = (
        settings[name][0] for name in ("kernel", "dilation", "stride", "padding", "padding_end")
    )
    unwanted = (kernel - 1) * dilation - before
    zeros = max(-unwanted, -unwanted % stride)
    return functional.pad(x, (zeros, after)), (unwanted + zeros) // stride


def pool(group: Group, values: Replay, launch: Launcher) -> None:
    sizes, (signal, *_), (result, *_) = group.attributes, group.inputs, group.outputs
    x = values.get(signal).reshape(sizes["batch"], -1, *signal.shape[-sizes["rank"] :])
    if sizes["adaptive"]:
        launch = launch.but(output_size=result.shape[-sizes["rank"] :])
    values.put(result.value, launch(x))


def group_norm(group: Group, values: Replay, launch: Launcher) -> None:
    node = group.nodes[0]
    affine = {name: argument(node, name, values) for name in ("weight", "bias")}
    values.put(node.output, launch(values.get(node.inputs[0]), **affine))


def batch_norm_affine(node: Node, values: Replay) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and the shift of each channel."""
    weight, bias = (argument(node, name, values) for name in ("weight", "bias"))
    scale = (values.get(node.argument("running_var")) + node.argument("eps")).rsqrt()
    scale = scale if weight is None else scale * weight
    return scale, (0 if bias is None else bias) - values.get(node.argument("running_mean")) * scale


def argument(node: Node, name: str, values: Replay) -> torch.Tensor | None:
    use = node.argument(name)
    return None if use is None else values.get(use)
