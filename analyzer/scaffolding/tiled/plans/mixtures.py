"""Mixtures of experts: the router, and the experts that it chooses."""

from iron_analyze.registry import Operation
from iron_analyze.scaffolding.tiled.plan import (
    ACCUMULATE,
    ELEMENT_WORK,
    Plan,
    Stage,
    Use,
    round_up,
    sentences,
    tile,
)
from iron_analyze.scaffolding.tiled.plans.general import general
from iron_analyze.scaffolding.tiled.plans.products import (
    BLOCK_CHOICES,
    BLOCKS_OF_W,
    BLOCKS_OF_X,
    BLOCKS_OF_Y,
    MULTIPLY_BLOCKS,
)

_ROUTING = ("experts", "top_k", "scoring", "scores_first", "top_groups", "group_best", "scale")
_OWN_RULE = "This model departs from the usual steps: where they differ, follow reference.py."


def router(operation: Operation) -> Use:
    found = operation.attributes
    if not found["hidden_size"]:
        return general(operation)
    scoring, first = found["scoring"], found["scores_first"]
    stage = Stage(
        name="route",
        job="the choice of experts for ROWS tokens, with DEPTH of their features at each step",
        own=tile("Tokens", "bfloat16 x[ROWS][DEPTH]", "int32_t rows // those not padding"),
        shared=tile(
            "Gate",
            "bfloat16 w[DEPTH][SLOTS] // the first EXPERTS slots are real",
            found["bias"] and "float bias[SLOTS]",
            found["selection_bias"] and "float selection_bias[SLOTS]",
        ),
        state=tile("Scores", "float scores[ROWS][SLOTS]"),
        out=tile(
            "Choices",
            "float weights[ROWS][TOP_K]",
            "int32_t indices[ROWS][TOP_K] // in any order",
        ),
        steps=sentences(
            "Add x @ w to scores. The rest happens at the last step, in float: scores rounded "
            "to bfloat16 would tie.",
            found["bias"] and "Add bias.",
            first and f"Apply {scoring} to the EXPERTS scores of each token.",
            found["selection_bias"] and "Add selection_bias for choosing, but not to the weights.",
            found["groups"] and f"Of {found['groups']} groups, keep those that reference.py does.",
            "Take the TOP_K best experts: their numbers are indices, and their scores weights.",
            scoring and not first and f"Apply {scoring} to the TOP_K weights of each token.",
            found["renormalize"] and "Normalise the weights of each token, as reference.py does.",
            found["scaled"] and "Multiply the weights by the factor in reference.py.",
            found.get("irregular") and _OWN_RULE,
        ),
    )
    return Use(
        plan=Plan(
            layout="router",
            formula="weights, indices = top_k(score(x @ w))",
            flow=ACCUMULATE,
            needs_functions=True,
            stages=(stage,),
            choices={"ROWS": (16, 8, 4, 1), "DEPTH": (256, 128, 64, 32, 16, 8, 2)},
            traits={name: found[name] for name in ("bias", "selection_bias", "top_k")},
        ),
        constants={
            "EXPERTS": found["experts"],
            "SLOTS": round_up(found["experts"], 32),
            "TOP_K": found["top_k"],
        },
        extents={"ROWS": found["tokens"], "DEPTH": found["hidden_size"]},
        sizes={name: found[name] for name in ("tokens", "hidden_size", "experts")},
        small={"tokens": 70, "hidden_size": 300},
        work=lambda tokens, hidden_size, experts: tokens * hidden_size * (experts + ELEMENT_WORK),
        pinned=(*_ROUTING, *_own_width(found.get("irregular"))),
    )


def experts(operation: Operation) -> Use:
    found = operation.attributes
    gated, has_bias, on_input = (found[name] for name in ("gated", "bias", "scales_input"))
    scale = "float scale[ROWS] // each token's routing weight"
    rows = "int32_t rows // those not padding"
    result = "Sums", f"float sums{BLOCKS_OF_Y}"
    expand = Stage(
        name="expand",
        job="ROWS x COLUMNS of one expert's activations, with DEPTH terms at each step",
        own=tile(
            "UpWeights",
            gated and f"bfloat16 gate{BLOCKS_OF_W}",
            f"bfloat16 w{BLOCKS_OF_W}",
            gated and has_bias and "float gate_bias[COLUMNS]",
            has_bias and "float bias[COLUMNS]",
        ),
        shared=tile("Tokens", f"bfloat16 x{BLOCKS_OF_X}", on_input and scale, rows),
        state=tile("UpSums", gated and f"float gate_sums{BLOCKS_OF_Y}", result[1]),
        out=tile("Activations", f"bfloat16 y{BLOCKS_OF_Y}"),
        steps=sentences(
            MULTIPLY_BLOCKS,
            gated and "Do the same for gate_sums, with gate.",
            on_input and "At the last step, multiply each row of the sums by its scale.",
            has_bias and "At the last step, add the bias to the sums.",
            "At the last step, y = the activation in reference.py, of "
            f"{'gate_sums and ' * gated}sums.",
            found.get("irregular") and _OWN_RULE,
        ),
    )
    contract = Stage(
        name="contract",
        job="ROWS x COLUMNS of one expert's results, with DEPTH terms at each step",
        own=tile("DownWeights", f"bfloat16 w{BLOCKS_OF_W}", has_bias and "float bias[COLUMNS]"),
        shared=tile("Expanded", f"bfloat16 x{BLOCKS_OF_X}", not on_input and scale, rows),
        state=tile(*result),
        out=tile("Results", f"bfloat16 y{BLOCKS_OF_Y}"),
        steps=sentences(
            MULTIPLY_BLOCKS,
            f"At the last step, y = sums{' + bias' * has_bias}"
            f"{', each row times its scale' * (not on_input)}.",
        ),
    )
    top_k = found["top_k"]
    names = ("tokens", "top_k", "experts", "intermediate_size", "hidden_size")
    return Use(
        plan=Plan(
            layout="experts",
            formula="the weighted sum, over a token's experts, of down(activation(up(x)))",
            flow=ACCUMULATE,
            needs_functions=True,
            stages=(expand, contract),
            choices=BLOCK_CHOICES,
            traits={name: found[name] for name in ("gated", "bias", "scales_input", "activation")},
        ),
        extents={"ROWS": -(-found["tokens"] * top_k // found["experts"])},
        sizes={name: found[name] for name in names},
        small=dict(zip(names, (100, min(top_k, 2), 3, 140, 270), strict=True)),
        work=lambda tokens, experts, top_k, intermediate_size, hidden_size: (
            3 * intermediate_size * hidden_size * (tokens * top_k + ELEMENT_WORK * experts)
        ),
        pinned=(
            "gated",
            "activation",
            *_own_width(found.get("irregular") or not found["activation"]),
        ),
    )


def _own_width(is_particular: object) -> tuple[str, ...]:
    """No attribute describes a model's own arithmetic, so its entry keeps to that model's width."""
    return ("hidden_size",) if is_particular else ()
