"""Recurrences: each core keeps a slice of the state, while the tokens stream past it."""

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import (
    ELEMENT_WORK,
    SCAN,
    Plan,
    Stage,
    Use,
    round_up,
    sentences,
    tile,
)

_TOKENS = (32, 16, 8, 4, 1)
#: An update of the state is in float, so each of its products takes several of bfloat16.
_UPDATE_WORK = 32
_COUNT = "int32_t tokens // those not padding"
_EACH_TOKEN = "Do what follows for each real token t in turn: padding would decay the state."
_GATE = "Multiply y[t] by silu(z[t])."


def selective_scan(operation: Operation) -> Use:
    found = operation.attributes
    stage = Stage(
        name="scan",
        job="CHANNELS channels from the first token to the last, with TOKENS tokens at each step",
        own=tile(
            "Inputs",
            "bfloat16 x[TOKENS][CHANNELS]",
            "bfloat16 dt[TOKENS][CHANNELS]",
            found["gate"] and "bfloat16 z[TOKENS][CHANNELS]",
        ),
        shared=tile(
            "Projections", "bfloat16 b[TOKENS][STATES]", "bfloat16 c[TOKENS][STATES]", _COUNT
        ),
        state=tile(
            "State",
            "float h[STATES][CHANNELS]",
            "float a[STATES][CHANNELS]",
            "float d[CHANNELS]",
            "float dt_bias[CHANNELS]",
        ),
        out=tile("Results", "bfloat16 y[TOKENS][CHANNELS]"),
        steps=sentences(
            _EACH_TOKEN,
            "delta = softplus(dt[t] + dt_bias).",
            "For each n, h[n] = exp(delta * a[n]) * h[n] + delta * b[t][n] * x[t], kept in float.",
            "y[t] = d * x[t] + the sum over n of c[t][n] * h[n].",
            found["gate"] and _GATE,
        ),
    )
    return Use(
        plan=Plan(
            layout="selective_scan",
            formula="h = exp(dt * A) * h + dt * B * x; y = C @ h + D * x",
            flow=SCAN,
            needs_functions=True,
            stages=(stage,),
            choices={"TOKENS": _TOKENS, "CHANNELS": (64, 32, 16)},
            traits={"gate": found["gate"]},
        ),
        constants={"STATES": found["state_size"]},
        extents={"TOKENS": found["tokens"], "CHANNELS": -(-found["channels"] // 4)},
        sizes={name: found[name] for name in ("batch", "tokens", "channels", "state_size")},
        small={"batch": 2, "tokens": 70, "channels": 300},
        work=lambda batch, tokens, channels, state_size: (
            ELEMENT_WORK * batch * tokens * channels * state_size
        ),
        pinned=("state_size",),
    )


def ssd_scan(operation: Operation) -> Use:
    found = operation.attributes
    per_group, head_dim = found["heads"] // found["groups"], found["head_dim"]
    delta = "softplus(dt[t] + dt_bias)" if found["softplus"] else "dt[t] + dt_bias"
    stage = Stage(
        name="scan",
        job="CHANNELS channels of one head from the first token to the last, with TOKENS tokens "
        "at each step",
        own=tile(
            "Inputs",
            "bfloat16 x[TOKENS][CHANNELS]",
            found["gate"] and "bfloat16 z[TOKENS][CHANNELS]",
            "float dt[TOKENS]",
        ),
        shared=tile(
            "Projections", "bfloat16 b[TOKENS][STATES]", "bfloat16 c[TOKENS][STATES]", _COUNT
        ),
        state=tile("State", "float h[STATES][CHANNELS]", "float a", "float d", "float dt_bias"),
        out=tile("Results", "bfloat16 y[TOKENS][CHANNELS]"),
        steps=sentences(
            _EACH_TOKEN,
            f"delta = {delta}.",
            found["step_limit"] and f"Clamp delta to the range {found['step_limit']}.",
            "For each n, h[n] = exp(delta * a) * h[n] + delta * b[t][n] * x[t], kept in float.",
            "y[t] = d * x[t] + the sum over n of c[t][n] * h[n].",
            found["gate"] and _GATE,
        ),
    )
    return Use(
        plan=Plan(
            layout="ssd_scan",
            formula="h = exp(dt * A) * h + dt * outer(x, B); y = h @ C + D * x, for each head",
            flow=SCAN,
            needs_functions=True,
            stages=(stage,),
            choices={"TOKENS": _TOKENS, "CHANNELS": (64, 32, 16, 8)},
            traits={name: found[name] for name in ("gate", "softplus")},
        ),
        constants={"STATES": found["state_size"]},
        extents={"TOKENS": found["tokens"], "CHANNELS": head_dim},
        sizes={
            "per_group": per_group,
            **{name: found[name] for name in ("batch", "tokens", "groups")},
            **{name: found[name] for name in ("head_dim", "state_size")},
        },
        small={"batch": 2, "tokens": 37, "groups": 2, "per_group": 3},
        work=lambda batch, tokens, groups, per_group, head_dim, state_size: (
            _UPDATE_WORK * batch * (tokens + 4) * groups * per_group * head_dim * state_size
        ),
        pinned=("state_size", "softplus"),
    )


def gated_delta_rule(operation: Operation) -> Use:
    found = operation.attributes
    by_channel = found["channel_decay"]
    stage = Stage(
        name="recur",
        job="VALUES value channels of one head from the first token to the last, with TOKENS "
        "tokens at each step",
        own=tile("Values", "bfloat16 v[TOKENS][VALUES]"),
        shared=tile(
            "Keys",
            "bfloat16 q[TOKENS][KEY_DIM]",
            "bfloat16 k[TOKENS][KEY_DIM]",
            f"float g[TOKENS]{'[KEY_DIM]' * by_channel} // the logarithm of the decay",
            "float beta[TOKENS]",
            _COUNT,
            "float scale // 1 / sqrt(the key size before padding)",
        ),
        state=tile("State", "float s[KEY_DIM][VALUES]"),
        out=tile("Results", "bfloat16 y[TOKENS][VALUES]"),
        steps=sentences(
            _EACH_TOKEN,
            found["l2_norm"]
            and "Scale q[t] and k[t] to unit length, with the eps of reference.py.",
            f"Multiply {'each row of ' * by_channel}s by {'its ' * by_channel}exp(g[t]), in float.",
            "correction = beta[t] * (v[t] - k[t] @ s).",
            "Add outer(k[t], correction) to s.",
            "y[t] = scale * q[t] @ s.",
        ),
    )
    return Use(
        plan=Plan(
            layout="gated_delta_rule",
            formula="S = exp(g) * S; S += outer(k, beta * (v - k @ S)); y = q @ S",
            flow=SCAN,
            needs_functions=True,
            stages=(stage,),
            choices={"TOKENS": _TOKENS, "VALUES": (64, 32, 16, 8)},
            traits={"channel_decay": by_channel, "l2_norm": found["l2_norm"]},
        ),
        constants={"KEY_DIM": round_up(found["key_dim"], 32)},
        extents={"TOKENS": found["tokens"], "VALUES": -(-found["value_dim"] // 4)},
        sizes={
            "group": found["heads"] // found["key_heads"],
            **{name: found[name] for name in ("batch", "tokens", "key_heads")},
            **{name: found[name] for name in ("key_dim", "value_dim")},
        },
        small={"batch": 2, "tokens": 37, "key_heads": 2},
        work=lambda batch, tokens, key_heads, group, key_dim, value_dim: (
            _UPDATE_WORK * batch * (tokens + 4) * key_heads * group * key_dim * value_dim
        ),
        pinned=("key_dim", "l2_norm"),
    )
