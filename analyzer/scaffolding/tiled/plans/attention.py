"""Attention: a core keeps a block of queries, while keys and values stream past its column."""

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import (
    ACCUMULATE,
    ELEMENT_WORK,
    HOLD,
    Plan,
    Stage,
    Use,
    round_up,
    sentences,
    tile,
)


def attention(operation: Operation) -> Use:
    found = operation.attributes
    group = found["heads"] // found["kv_heads"]
    has_bias = bool(found.get("bias") or found.get("custom_mask"))
    spans = {name: found.get(name) for name in ("window", "chunk")}
    width = found["head_dim"] + found["value_dim"]
    return Use(
        plan=_plan(has_bias, bool(found.get("sinks")), bool(found.get("soft_cap"))),
        constants={
            "HEAD_DIM": round_up(found["head_dim"], 32),
            "VALUE_DIM": round_up(found["value_dim"], 32),
        },
        extents={"ROWS": group * found["queries"], "KEYS": found["keys"]},
        options={name: found.get(name) for name in ("scale", "causal", "soft_cap")} | spans,
        sizes={
            "group": group,
            **{name: found[name] for name in ("batch", "kv_heads", "queries", "keys")},
            **{name: found[name] for name in ("head_dim", "value_dim")},
        },
        small={"batch": 2, "kv_heads": 2, "group": min(group, 3), "queries": 47, "keys": 150},
        small_options={name: 40 for name, span in spans.items() if span},
        work=lambda batch, kv_heads, group, queries, keys, **_: (
            batch * kv_heads * keys * (width + ELEMENT_WORK) * (group * queries + ELEMENT_WORK)
        ),
        pinned=("head_dim", "value_dim", "causal"),
        optional=("window", "chunk"),
    )


def _plan(has_bias: bool, has_sinks: bool, has_cap: bool) -> Plan:
    stage = Stage(
        name="attend",
        job="ROWS queries of the heads that share one KV head, against KEYS keys at each step",
        own=tile(
            "Queries",
            "bfloat16 q[ROWS][HEAD_DIM]",
            has_bias and "bfloat16 bias[ROWS][KEYS] // for the keys of this step",
            has_sinks and "float sink[ROWS]",
            "int32_t first_key[ROWS] // a row sees the keys from first_key to last_key,",
            "int32_t last_key[ROWS] // both included",
            "int32_t rows // those that are not padding",
            "float scale",
            has_cap and "float soft_cap",
        ),
        shared=tile(
            "Keys",
            "bfloat16 k[KEYS][HEAD_DIM]",
            "bfloat16 v[KEYS][VALUE_DIM]",
            "int32_t first // the number of key 0 in the sequence",
        ),
        state=tile(
            "Softmax",
            "float weighted[ROWS][VALUE_DIM] // the sum of exp(score - peak) * v",
            "float scores[ROWS][KEYS]",
            "float peak[ROWS] // the largest score so far",
            "float total[ROWS] // the sum of exp(score - peak)",
        ),
        out=tile("Attended", "bfloat16 y[ROWS][VALUE_DIM]"),
        steps=sentences(
            "At step 0, set peak to sink and total to 1: a sink is a key whose value is zero."
            if has_sinks
            else "At step 0, set peak to a large negative number, not to -infinity.",
            "Skip to the last point if no row sees any of these keys.",
            "scores = scale * q @ k.T, summed in float.",
            has_cap and "scores = soft_cap * tanh(scores / soft_cap).",
            has_bias and "Add bias to scores.",
            "Leave out the keys that a row does not see; padding is among them.",
            "Raise peak to the row's largest score, and multiply total and weighted by "
            "exp(old peak - new peak).",
            "Add exp(scores - peak) to total, and its product with v to weighted.",
            "At the last step, y = weighted / total.",
        ),
    )
    return Plan(
        layout="attention",
        formula="softmax(scale * q @ k.T + mask) @ v",
        # A bias differs for each core and step, and only the first input can do that.
        flow=ACCUMULATE if has_bias else HOLD,
        stages=(stage,),
        choices={"ROWS": (64, 32, 16, 8, 4), "KEYS": (64, 32, 16, 8)},
        traits={"bias": has_bias, "sinks": has_sinks, "soft_cap": has_cap},
        needs_functions=True,
    )
