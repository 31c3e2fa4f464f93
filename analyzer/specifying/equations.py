"""What an operation computes, from the attributes that the trace gave it."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from iron_analyze.lifting.gating import expert_activation
from iron_analyze.registry import Operation
from iron_analyze.registry.formula import DEFINITIONS, parse
from iron_analyze.registry.kernel import show

Attributes = Mapping[str, Any]

_WIDTH = 76
_ROW_WORDS = {"sum", "mean", "row_max", "row_min"}
#: The calls that no table of attributes defines, with x as their first tensor.
_CALLS = {
    "im2col": "result[b, (c, i, j), position] = x[b, c, position * stride + (i, j) - padding]",
    "cat": "result is the operands, joined along one axis",
    "cache append": "the cache's next row = x2",
    "stack": "result[..., n, ...] = the nth operand",
    "repeat": "result[i] = x[i mod shape of x]",
    "roll": "result[i] = x[(i - shift) mod length]",
    "flip": "result[i] = x[length - 1 - i]",
    "write": "result = x, with one slice of it replaced by x2",
    "constant_pad_nd": "result[i] = x[i - padding] where that exists, and the constant elsewhere",
    "gather": "result[..., i, ...] = x[..., x2[..., i, ...], ...]",
    **dict.fromkeys(["index", "index_select"], "result[i] = x[x2[i]]"),
    **dict.fromkeys(["index_put", "scatter"], "result = x, then result[x2[i]] = x3[i]"),
    **dict.fromkeys(["index_add", "scatter_add"], "result = x, then result[x2[i]] += x3[i]"),
    "topk": "result = the k largest of x along the axis; result2 = their indices",
    "sort": "result = x in order along the axis; result2 = the indices that give it",
    "argmax": "result = the index of the largest of x along the axis",
    "cumsum": "result[i] = x[0] + ... + x[i] along the axis",
    "cumprod": "result[i] = x[0] * ... * x[i] along the axis",
    "nearest 2x": "result[b, c, i, j] = x[b, c, i // 2, j // 2]",
    "fft_r2c": "result[k] = sum over n of x[n] * exp(-2 pi i k n / length)",
}
_LOOPS = {
    "lstm": [
        "i, f, g, o = the four parts of x[t] @ W + h @ U + bias",
        "c = sigmoid(f) * c + sigmoid(i) * tanh(g)",
        "result[t] = h = sigmoid(o) * tanh(c)",
    ],
    "gru": [
        "r, z = sigmoid of the first two parts of x[t] @ W + h @ U + bias",
        "n = tanh(x[t] @ Wn + bias + r * (h @ Un + bias))",
        "result[t] = h = (1 - z) * n + z * h",
    ],
    "wkv": [
        "result[t] = (a + exp(first + k[t]) * v[t]) / (b + exp(first + k[t]))",
        "a = exp(-exp(decay)) * a + exp(k[t]) * v[t]",
        "b = exp(-exp(decay)) * b + exp(k[t])",
    ],
    "rg_lru": ["result[t] = h = gate[t] * h + x[t], with h = 0 where a sequence starts"],
    "mlstm": [
        "C = sigmoid(f[t]) * C + exp(i[t]) * outer(k[t], v[t])",
        "n = sigmoid(f[t]) * n + exp(i[t]) * k[t]",
        "result[t] = (q[t] @ C) / max(abs(q[t] . n), 1), with q scaled by 1 / sqrt(its size)",
    ],
}


def equations(operation: Operation, calls: Sequence[str]) -> list[str]:
    """Lines of at most 76 columns. `calls` are the ATen calls that the operation made."""
    a = operation.attributes
    if operation.placement != "npu" or a.get("irregular"):
        lines = list(calls)
    elif "formula" in a:
        lines = list(_formula(a))
    elif operation.kind in _KINDS:
        lines = list(_KINDS[operation.kind](a))
    else:
        function = a.get("function", "")
        lines = _LOOPS.get(function) or [*calls, *filter(None, [_CALLS.get(function)])]
        lines = [
            line.replace("step1 =", "result =").replace("step1, step2", "result, result2")
            for line in lines
        ]
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
    return [part for line in lines for part in wrapper.wrap(line) or [""]]


def _formula(a: Attributes) -> Iterator[str]:
    yield f"result = {a['formula']}"
    yield from _definitions(a["formula"], a["width"])


def _definitions(formula: str, width: int | None = None) -> Iterator[str]:
    functions = sorted(parse(formula).functions())
    lines = []
    for name in functions:
        if name in DEFINITIONS:
            parameters, definition = DEFINITIONS[name]
            lines.append(f"  {name}({', '.join(parameters)}) = {definition}")
            functions += sorted(parse(definition).functions() - set(functions))
    if width and (reductions := sorted(_ROW_WORDS & set(functions))):
        lines.append(f"  {' and '.join(reductions)}: over each row of {width:,} values")
    yield from ["where", *lines] if lines else []


def _product(a: Attributes) -> Iterator[str]:
    batch = "b, " if a["batch"] else ""
    bias = " + bias[n]" * a["bias"]
    yield f"result[{batch}m, n] = sum over k of x[{batch}m, k] * w[{batch}k, n]{bias}"
    yield f"with k < {a['in_features']:,} and n < {a['out_features']:,}"


def _attention(a: Attributes) -> Iterator[str]:
    group = a["heads"] // a["kv_heads"]
    head = f"h // {group}" if group > 1 else "h"
    yield f"score[h, i, j] = {a['scale']} * (q[h, i] . k[{head}, j])"
    if cap := a["soft_cap"]:
        yield f"score = {show(cap)} * tanh(score / {show(cap)})"
    if a["bias"]:
        yield "score = score + bias"
    rules = ["j <= p"] * a["causal"] + ["the model's own mask allows it"] * a["custom_mask"]
    if a["window"]:
        rules.append(f"p - j < {a['window']}" if a["causal"] else f"abs(p - j) <= {a['window']}")
    if a["chunk"]:
        rules.append(f"j // {a['chunk']} == p // {a['chunk']}")
    if rules:
        yield f"score[h, i, j] = -inf unless {' and '.join(rules)}"
        yield "  where p = i + keys - queries is the query's position"
    total = "sum over j of exp(score[h, i, j])"
    total = f"(exp(sinks[h]) + {total})" if a["sinks"] else total
    yield f"share[h, i, j] = exp(score[h, i, j]) / {total}"
    yield f"result[h, i] = sum over j of share[h, i, j] * v[{head}, j]"


def _rope(a: Attributes) -> Iterator[str]:
    half = a["width"] // 2
    first, second = ("i", f"i + {half}") if a["layout"] == "halves" else ("2 i", "2 i + 1")
    yield f"for each row and each i < {half}, with the angle of its position and of i:"
    yield f"  result[{first}] = x[{first}] * cos - x[{second}] * sin"
    yield f"  result[{second}] = x[{second}] * cos + x[{first}] * sin"


def _position(a: Attributes, outer: str = "p") -> str:
    stride, dilation = (f" * {show(a[n])}" * (max(a[n]) > 1) for n in ("stride", "dilation"))
    return f"{outer}{stride} + t{dilation}" + f" - {show(a['padding'])}" * any(a["padding"])


def _convolution(a: Attributes) -> Iterator[str]:
    bias = " + bias[o]" * a["bias"]
    if a["grouping"] == "depthwise":
        yield f"result[o, p] = sum over t of w[o, t] * x[o, {_position(a)}]{bias}"
    else:
        yield f"result[o, p] = sum over c, t of w[o, c, t] * x[c, {_position(a)}]{bias}"
    yield from _window(a, "x is 0")
    if a["grouping"] == "grouped":
        yield f"c runs over the channels of o's group, one of {a['groups']}"
    if a["causal"]:
        yield "it is causal: before the first token, x is 0 in prefill and the state in decode"


def _transposed_convolution(a: Attributes) -> Iterator[str]:
    yield f"result[o, {_position(a)}] += w[c, o, t] * x[c, p], for every c, p and t"
    yield f"result starts as {'bias[o]' if a['bias'] else '0'}"
    yield from _window(a, "nothing is kept")


def _window(a: Attributes, outside: str) -> Iterator[str]:
    yield f"t runs over a window of {show(a['kernel'])}; past the edges, {outside}"


def _max_pool(a: Attributes) -> Iterator[str]:
    yield f"result[c, p] = max over t of x[c, {_position(a)}]"
    yield from _window(a, "x is -inf")


def _avg_pool(a: Attributes) -> Iterator[str]:
    if a["adaptive"]:
        yield "result[c, p] = mean of x[c, floor(p * n / m) : ceil((p + 1) * n / m)]"
        yield "along each axis, whose length goes from n to m"
        return
    counted = "the window's size" if a["count_include_pad"] else "its values within the edges"
    yield f"result[c, p] = (sum over t of x[c, {_position(a)}]) / count"
    yield from _window(a, "x is 0")
    yield f"count is {a['divisor'] or counted}"


def _group_norm(a: Attributes) -> Iterator[str]:
    affine = " * w[c] + bias[c]" * a["affine"]
    yield f"result[c, p] = (x[c, p] - mean) / sqrt(variance + {a['eps']}){affine}"
    yield f"mean and variance are of the {a['group_size']:,} values in c's group of channels"


def _reduce(a: Attributes) -> Iterator[str]:
    yield f"result[outer, inner] = {a['function']} over i < {a['width']:,} of x[outer, i, inner]"


def _router(a: Attributes) -> Iterator[str]:
    scoring, k = a["scoring"] or "", a["top_k"]
    yield f"score = x @ w{' + bias' * a['bias']}, for each of {a['experts']} experts"
    if scoring and a["scores_first"]:
        yield f"score = {scoring}(score)"
    rank = "score"
    if a["selection_bias"] or a["groups"]:
        rank = "rank"
        yield f"rank = score{' + selection_bias' * a['selection_bias']}"
    if a["groups"]:
        yield f"merit = the sum of the best {a['group_best']} ranks in each of {a['groups']} groups"
        yield f"rank = -inf outside the {a['top_groups']} groups of the highest merit"
    yield f"indices = the {k} experts of the highest {rank}"
    chosen = "score[indices]"
    yield f"weights = {f'{scoring}({chosen})' if scoring and not a['scores_first'] else chosen}"
    if a["renormalize"]:
        yield "weights = weights / sum(weights)"
    if a.get("scale") not in (None, 1):
        yield f"weights = weights * {show(a['scale'])}"


def _experts(a: Attributes) -> Iterator[str]:
    row = "(weights[t, j] * x[t])" if a["scales_input"] else "x[t]"
    bias = " + its bias" * a["bias"]
    yield f"for each token t and each j < {a['top_k']}, with expert e = indices[t, j]:"
    for name in ["gate", "up"][not a["gated"] :]:
        yield f"  {name} = {row} @ the {name} matrix of e{bias}"
    formula = expert_activation(a)
    yield f"  hidden = {formula or 'the activation in the source below'}"
    down = f"hidden @ the down matrix of e{bias}"
    yield f"  result[t] += {down if a['scales_input'] else f'weights[t, j] * ({down})'}"
    yield from _definitions(str(formula or "x"))


def _selective_scan(a: Attributes) -> Iterator[str]:
    yield f"for each token t in order, each channel c, and each n < {a['state_size']}:"
    yield "  step = softplus(dt[c, t] + dt_bias[c])"
    yield "  state[c, n] = exp(step * A[c, n]) * state[c, n] + step * B[n, t] * x[c, t]"
    yield "  result[c, t] = sum over n of C[n, t] * state[c, n] + D[c] * x[c, t]"
    yield from ["  result[c, t] *= silu(z[c, t])"] * a["gate"]
    yield from _definitions("softplus(x) * silu(x)" if a["gate"] else "softplus(x)")


def _ssd_scan(a: Attributes) -> Iterator[str]:
    step = "softplus(dt[t, h] + dt_bias[h])" if a["softplus"] else "dt[t, h] + dt_bias[h]"
    group = a["heads"] // a["groups"]
    yield f"for each token t in order and each head h, in group g = h // {group}:"
    yield f"  step = {step}" + f", held within {a['step_limit']}" * bool(a["step_limit"])
    yield "  state[h] = exp(step * A[h]) * state[h] + step * outer(x[t, h], B[t, g])"
    yield "  result[t, h] = state[h] @ C[t, g] + D[h] * x[t, h]"
    yield from ["  result[t, h] *= silu(z[t, h])"] * a["gate"]
    yield from _definitions("softplus(x) * silu(x)" if a["gate"] else "softplus(x)")


def _delta_rule(a: Attributes) -> Iterator[str]:
    yield "for each token in order and each head:"
    if a["heads"] != a["key_heads"]:
        yield f"  q and k are those of key head h // {a['heads'] // a['key_heads']}"
    if a["l2_norm"]:
        yield "  q = q / sqrt(q . q + 1e-06), and k likewise"
    yield "  state = exp(g) * state" + ", with a g for each row" * a["channel_decay"]
    yield "  state = state + outer(k, beta * (v - k @ state))"
    yield f"  result = q @ state / sqrt({a['key_dim']})"


def _dequantize(a: Attributes) -> Iterator[str]:
    height, width = a["block"] or (1, a["group_size"])
    place = f"n{f' // {height}' * (height > 1)}{f', k // {width}' if width else ''}"
    yield f"value = the number that codes[n, k] stands for in {a['format']}"
    code = f"(value - zeros[{place}])" if a["zero_point"] else "value"
    yield f"result[n, k] = {code} * scales[{place}]"


_KINDS: Mapping[str, Callable[[Attributes], Iterator[str] | list[str]]] = {
    **dict.fromkeys(["linear", "matmul"], _product),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _convolution),
    "conv_transpose": _transposed_convolution,
    "attention": _attention,
    "rope": _rope,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "group_norm": _group_norm,
    "reduce": _reduce,
    "embedding": lambda a: [f"result[i] = table[indices[i]], one of {a['entries']:,} rows"],
    "moe_router": _router,
    "moe_experts": _experts,
    "selective_scan": _selective_scan,
    "ssd_scan": _ssd_scan,
    "gated_delta_rule": _delta_rule,
    "dequantize": _dequantize,
}
