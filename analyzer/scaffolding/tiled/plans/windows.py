"""Convolutions and pools. A step is one line of the window, so every rank has the same kernel."""

import math
from collections.abc import Mapping
from typing import Any

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import (
    ACCUMULATE,
    ELEMENT_WORK,
    Plan,
    Stage,
    Use,
    sentences,
    tile,
)
from iron_analyze.scaffolding.tiled.plans.general import general

_SPAN = {"SPAN": "(POSITIONS - 1) * STRIDE + (TAPS - 1) * DILATION + 1"}
_LINE = "bfloat16 x[SPAN][CHANNELS] // with the halo and the padding"
_TAP = "x[p * STRIDE + t * DILATION]"
_POSITIONS = (64, 32, 16, 8, 4, 2, 1)
_GEOMETRY = ("rank", "kernel", "stride", "dilation")


def convolution(operation: Operation) -> Use:
    found = operation.attributes
    transposed = operation.kind == "conv_transpose"
    per_channel = found["grouping"] == "depthwise" and not transposed
    groups, taps = found["groups"], found["taps"]
    inputs, outputs = found["in_channels"] // groups, found["out_channels"] // groups
    uneven = found["padding_end"] != found["padding"] and not found["causal"]
    traits = {
        "bias": found["bias"],
        "transposed": transposed,
        "causal": found["causal"],
        "function": "convolution",
        "output_padding": tuple(found["output_padding"]) if transposed else None,
        "padding_end": tuple(found["padding_end"]) if uneven else None,
    }
    reach = _reach(found)
    options = {name: tuple(found[name]) for name in ("stride", "padding", "dilation")}
    if transposed:
        constants = {"TAPS": -(-max(reach) // min(found["stride"])), "STRIDE": 1, "DILATION": 1}
    else:
        constants = _constants(found)
    small = {"batch": 2, "lengths": _small_lengths(found, transposed)}
    if per_channel:
        small["groups"] = 150
    else:
        small |= {"outputs": min(outputs, 70), "inputs": min(inputs, 70)}
    slowdown = 1 if transposed else math.prod(found["stride"])
    return Use(
        plan=_per_channel(traits) if per_channel else _dense(traits),
        constants=constants,
        extents={
            "POSITIONS": operation.outputs[0].shape[-1],
            "CHANNELS": groups if per_channel else inputs,
            "FILTERS": -(-outputs * (math.prod(found["stride"]) if transposed else 1) // 4),
        },
        options={**options, "groups": groups},
        sizes={
            "batch": found["batch"],
            "groups": groups,
            **({} if per_channel else {"inputs": inputs, "outputs": outputs}),
            "lengths": operation.inputs[0].shape[2:],
            "kernel": tuple(found["kernel"]),
        },
        small=small,
        work=lambda batch, groups, lengths, inputs=1, outputs=1, **_: (
            groups
            * taps
            * (inputs * outputs + ELEMENT_WORK)
            * (batch * math.prod(lengths) // slowdown + ELEMENT_WORK)
        ),
        pinned=(*_GEOMETRY, "grouping", "causal", "padding", "padding_end", "output_padding"),
    )


def pool(operation: Operation) -> Use:
    found = operation.attributes
    lengths = operation.inputs[0].shape[-found["rank"] :]
    # Some models ask for a global pool by a window that is far larger than any input.
    mostly_padding = math.prod(found["kernel"]) > 64 * math.prod(lengths)
    if found["adaptive"] or found["divisor"] or found.get("indices") or mostly_padding:
        return general(operation)
    is_max = operation.kind == "max_pool"
    traits = {"function": "max" if is_max else "mean", "bias": False, "causal": False}
    names = ("kernel", "stride", "padding", *("dilation",) * is_max)
    flags = ("ceil_mode", *("count_include_pad",) * (not is_max))
    overlap = math.ceil(math.prod(found["kernel"]) / math.prod(found["stride"]))
    return Use(
        plan=_per_channel(traits),
        constants=_constants(found),
        extents={"POSITIONS": operation.outputs[0].shape[-1], "CHANNELS": found["channels"]},
        options={name: tuple(found[name]) for name in names} | {n: found[n] for n in flags},
        sizes={
            "batch": found["batch"],
            "channels": found["channels"],
            "lengths": lengths,
        },
        small={"batch": 2, "lengths": _small_lengths(found, False), "channels": 150},
        work=lambda batch, channels, lengths: (
            ELEMENT_WORK * batch * channels * math.prod(lengths) * overlap
        ),
        pinned=_GEOMETRY,
        optional=("ceil_mode",),
    )


def _reach(found: Mapping[str, Any]) -> list[int]:
    pairs = zip(found["kernel"], found["dilation"], strict=True)
    return [(taps - 1) * dilation + 1 for taps, dilation in pairs]


def _constants(found: Mapping[str, Any]) -> dict[str, int]:
    """The largest along any axis, as an entry's limits do not tell the axes apart."""
    names = {"TAPS": "kernel", "STRIDE": "stride", "DILATION": "dilation"}
    return {constant: max(found[attribute]) for constant, attribute in names.items()}


def _small_lengths(found: Mapping[str, Any], transposed: bool) -> tuple[int, ...]:
    """Two windows along the leading axes and, unless that is long, two tiles along the last."""
    moves = [1] * (found["rank"] - 1) + [70]
    if transposed:
        return tuple(move + side + 1 for move, side in zip(moves, found["padding"], strict=True))
    return tuple(
        reach + min(move, max(280 // stride, 1)) * stride
        for reach, move, stride in zip(_reach(found), moves, found["stride"], strict=True)
    )


def _dense(traits: Mapping[str, Any]) -> Plan:
    has_bias = traits["bias"]
    stage = Stage(
        name="convolve",
        job="FILTERS output channels at POSITIONS places along the last axis, with one line of "
        "the window and CHANNELS input channels at each step",
        own=tile(
            "Filters", "bfloat16 w[TAPS][CHANNELS][FILTERS]", has_bias and "float bias[FILTERS]"
        ),
        shared=tile("Line", _LINE),
        state=tile("Sums", "float sums[POSITIONS][FILTERS]"),
        out=tile("Results", "bfloat16 y[POSITIONS][FILTERS]"),
        steps=sentences(
            f"For each position p and tap t, add {_TAP} @ w[t] to sums[p].",
            f"At the last step, y = sums{' + bias' * has_bias}, rounded once.",
        ),
    )
    return Plan(
        layout="convolution",
        formula="the sum over taps and input channels of w * x",
        flow=ACCUMULATE,
        stages=(stage,),
        choices={
            "POSITIONS": _POSITIONS,
            "CHANNELS": (64, 32, 16, 8, 4, 1),
            "FILTERS": (64, 32, 16),
        },
        derived=_SPAN,
        traits=traits,
    )


def _per_channel(traits: Mapping[str, Any]) -> Plan:
    function, has_bias = traits["function"], traits["bias"]
    each, last = {
        "convolution": (f"add {_TAP} * w[t] to partial[p].", f"partial{' + bias' * has_bias}"),
        "mean": (f"add {_TAP} to partial[p].", "partial[p] * scale[p]"),
        "max": (f"raise partial[p] to {_TAP}. Padding is -infinity.", "partial"),
    }[function]
    stage = Stage(
        name="convolve" if function == "convolution" else "pool",
        job="CHANNELS channels at POSITIONS places along the last axis, with one line of the "
        "window at each step",
        own=tile(
            "Line",
            _LINE,
            function == "convolution" and "bfloat16 w[TAPS][CHANNELS]",
            has_bias and "float bias[CHANNELS]",
            function == "mean" and "float scale[POSITIONS] // 1 / the count of each window",
        ),
        state=tile("Partial", "float partial[POSITIONS][CHANNELS]"),
        out=tile("Results", "bfloat16 y[POSITIONS][CHANNELS]"),
        steps=sentences(
            function == "max" and "At step 0, set partial to -infinity.",
            f"For each position p and tap t, {each}",
            f"At the last step, y = {last}.",
        ),
    )
    return Plan(
        layout="depthwise" if function == "convolution" else "pool",
        formula=f"the {'weighted sum' if function == 'convolution' else function} of each window",
        flow=ACCUMULATE,
        stages=(stage,),
        choices={"POSITIONS": _POSITIONS, "CHANNELS": (32, 16, 8)},
        derived=_SPAN,
        traits=traits,
        exact=function == "max",
    )
