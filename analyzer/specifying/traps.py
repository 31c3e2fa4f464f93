"""The numerical traps of AIE cores, each with the operations that can fall into it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from iron_analyze.registry import Operation
from iron_analyze.registry.formula import expand, parse

_PRODUCTS = {"linear", "matmul", "conv1d", "conv2d", "conv3d", "conv_transpose"}
_PRODUCTS |= {"attention", "moe_experts", "moe_router"}
_SCANS = {"selective_scan", "ssd_scan", "gated_delta_rule", "recurrent", "cumulative"}
_MOVES = {"copy", "embedding", "gather", "scatter", "select", "max_pool", "random"}
#: The functions that the kinds without a formula compute with.
_FUNCTIONS = {
    "attention": {"softmax", "exp", "sum"},
    "selective_scan": {"softplus", "exp", "log"},
    "ssd_scan": {"softplus", "exp", "log"},
    "gated_delta_rule": {"exp", "sqrt", "sum"},
    "group_norm": {"layer_norm", "sqrt", "mean"},
    "avg_pool": {"mean"},
}


class Trap(NamedTuple):
    name: str
    advice: str


class _Subject(NamedTuple):
    operation: Operation
    #: Its kind, and the functions that it uses, both as named and as expanded.
    words: set[str]
    device: str

    def has(self, *words: str) -> bool:
        return not self.words.isdisjoint(words)

    def sets(self, *attributes: str) -> bool:
        return any(self.operation.attributes.get(name) for name in attributes)


_TRAPS: Sequence[tuple[Callable[[_Subject], bool], str, str]] = (
    (
        lambda s: not s.has(*_MOVES),
        "Rounding",
        "A core rounds to bf16 towards minus infinity until told otherwise, and keeps the mode "
        "that the last kernel left. That biases every result. Set `conv_even` on entry.",
    ),
    (
        lambda s: s.has(*_PRODUCTS, "sum", "mean", "reduce"),
        "Long sums",
        "bf16 has 8 bits of precision, so a running sum of a few hundred terms stops growing. "
        "Sum in `accfloat`, also between tiles, and round once at the end.",
    ),
    (
        lambda s: s.has(*_PRODUCTS) and s.device == "npu2",
        "Block floats",
        "The fast bf16 product of npu2 gives eight values one exponent, which adds about 0.7% "
        "error at a depth of 1,024. Leave it off where a result decides a choice.",
    ),
    (
        lambda s: s.has("exp", "tanh", "erf") and s.device == "npu2",
        "Coarse exp2 and tanh",
        "The `exp2` instruction is up to 6% high, and `tanh` returns its argument below 0.5. "
        "Upstream's softmax is 2.9% off and its SiLU 7.9% for that reason. Use `vector_math.h`.",
    ),
    (
        lambda s: s.has("exp", "tanh", "erf") and s.device == "npu1",
        "No exp2 or tanh",
        "npu1 has neither instruction, and Peano has no maths library. Use `vector_math.h`.",
    ),
    (
        lambda s: s.has("sqrt", "log", "sin", "cos", "atan", "**"),
        "No maths library",
        "Calls such as `sqrtf` and `logf` compile and then fail to link, and on npu1 so does the "
        "scalar `invsqrt`. Stay with vectors and `vector_math.h`.",
    ),
    (
        lambda s: s.has("softmax"),
        "Overflow in the softmax",
        "Subtract the row's maximum before `exp`. Over several tiles, rescale what was summed "
        "whenever the maximum grows, and give padding no weight.",
    ),
    (
        lambda s: s.has("attention") and s.sets("causal", "window", "chunk", "custom_mask"),
        "Hidden blocks",
        "A block whose keys are all hidden has a maximum of minus infinity, and the difference "
        "of two such is NaN. Skip it, or start the maximum from a finite number.",
    ),
    (
        lambda s: s.sets("soft_cap"),
        "The order of the soft cap",
        "Cap the scores before the mask is added. Capped afterwards, hidden keys get weight.",
    ),
    (
        lambda s: s.sets("sinks"),
        "Sinks",
        "A sink joins the maximum and the denominator once for each row, however many tiles of "
        "keys there are. It is not scaled.",
    ),
    (
        lambda s: s.has("rms_norm"),
        "A scale rounded early",
        "A row's factor that is rounded to bf16 errs the same way in all of the row, and this "
        "adds up over the layers. Keep it in float, or as a high and a low bf16 part.",
    ),
    (
        lambda s: s.has("layer_norm", "var", "std"),
        "A large mean",
        "The mean of squares minus the squared mean cancels. Subtract the mean first.",
    ),
    (
        lambda s: s.has("mean") and not s.has("avg_pool"),
        "Padding in a mean",
        "Divide by the true length, and keep the padding out of sums that follow a subtraction.",
    ),
    (
        lambda s: s.has("softplus"),
        "The tails of softplus",
        "`log(1 + exp(x))` overflows for large x and gives 0 for very negative x, where small "
        "results matter. Take the exponential of `-abs(x)`, and a series for the logarithm.",
    ),
    (
        lambda s: s.has(*_SCANS),
        "State in bf16",
        "A decay close to 1 rounds to 1, and small updates vanish, so the error grows with each "
        "token. Keep the state and the decay in float.",
    ),
    (
        lambda s: s.has(*_SCANS),
        "Float products",
        "Cores only emulate the product of two float vectors, and on npu1 it may not link. "
        "Split the floats into bf16 parts and use `mac`.",
    ),
    (
        lambda s: s.has("moe_router", "select"),
        "Near ties",
        "Scores that differ in float are often equal in bf16, and another choice changes the "
        "result altogether. Compare in float.",
    ),
    (
        lambda s: s.has("moe_router") and s.sets("selection_bias"),
        "The selection bias",
        "It only ranks the experts. Their weights are the scores without it.",
    ),
    (
        lambda s: s.has("moe_experts"),
        "Uneven load",
        "An expert may get no token or all of them. Rows that pad a tile must not be added to "
        "any token's result.",
    ),
    (
        lambda s: s.has("rope"),
        "Angles",
        "bf16 holds whole numbers only up to 256, so the host must make the tables of cos and "
        "sin from float positions. The wrong pairing still gives plausible numbers.",
    ),
    (
        lambda s: s.has("max_pool"),
        "Padding in a maximum",
        "Padding counts as minus infinity. Zeros would win over negative inputs.",
    ),
    (
        lambda s: s.has("avg_pool") and any(s.operation.attributes["padding"]),
        "The divisor at the edges",
        "Whether padding counts in it is a setting of the layer: see the equations.",
    ),
    (
        lambda s: s.has("dequantize"),
        "Packing",
        "The reference takes one code in each byte, with its zero point as it is applied. "
        "Formats differ in the order of codes in a word and in how they store zero points, so "
        "check the unpacking against a real checkpoint.",
    ),
    (
        lambda s: s.has(*_MOVES, "conv1d", "conv2d", "conv3d", "conv_transpose", "avg_pool"),
        "Alignment",
        "A DMA moves whole 4-byte words, and a vector load drops the low bits of its address. "
        "Either way the wrong data moves, with no fault.",
    ),
)


def traps_of(operation: Operation, device: str) -> list[Trap]:
    subject = _Subject(operation, _words(operation), device)
    return [Trap(name, advice) for applies, name, advice in _TRAPS if applies(subject)]


def _words(operation: Operation) -> set[str]:
    a = operation.attributes
    words = {operation.kind, a.get("function", ""), *_FUNCTIONS.get(operation.kind, ())}
    formulas = [a.get("formula"), a.get("activation"), "tanh(x)" if a.get("soft_cap") else None]
    formulas += [f"{name}(x)" for name in (a.get("scoring") or "").split(" then ") if name]
    for formula in map(parse, filter(None, formulas)):
        words |= formula.functions() | expand(formula).functions()
    return words
