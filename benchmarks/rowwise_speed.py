"""Modelled speed of compiled operators on prefill shapes, against DRAM and upstream's chains.

The roofline is the time that DRAM takes to move each operand and the result once, and is held
against the modelled time without the launch. Each kernel of a chain is granted its own roofline
and the cheapest launch, and the chain is held against the whole modelled time.

    python -m benchmarks.rowwise_speed
"""

import math
import tempfile
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.rowwise_operators import build, loaded, operation
from iron_analyze.emulator.launches import Launch, record_launches
from iron_analyze.emulator.timing import RATES
from iron_analyze.registry import Operation, load_kernels, match
from iron_analyze.scaffolding.rowwise.cases import model_cases
from iron_analyze.scaffolding.rowwise.description import describe

TOKENS = 2048
TARGET = 0.8

XIELU = "where(x > 0, w * x * x + w2 * x, (exp(minimum(x, w3)) - 1 - x) * w4 + w2 * x)"
CASES = [
    *(operation(f"{name}(x)", TOKENS, 4096) for name in ("silu", "gelu", "gelu_tanh", "softplus")),
    operation("x * tanh(softplus(x))", TOKENS, 4096),
    operation("sqrt(softplus(x))", TOKENS, 4096),
    operation("tanh(x * 0.02) * 50", TOKENS, 4096),
    operation(XIELU, TOKENS, 4096, **dict.fromkeys(["w", "w2", "w3", "w4"], "scalar")),
    operation("silu(x) * y", TOKENS, 5632),
    operation("x + w", 256, 50265),
    operation("x * y", TOKENS * 32, 128, y="column"),
    *(operation("rms_norm(x, 1e-06) * w", 2**23 // n, n) for n in (64, 128, 256, 4096, 16384)),
    *(operation("layer_norm(x, 1e-05) * w + w2", 2**23 // n, n) for n in (64, 256, 768, 8192)),
    *(operation("softmax(x)", 2**23 // n, n) for n in (64, 256, 2049, 16384, 131072)),
    operation("rms_norm(x * silu(y), 1e-05) * w", TOKENS * 8, 512, 8, w="tiled"),
    operation("halves", TOKENS * 32, 128, TOKENS),
    operation("halves", TOKENS * 32, 96, TOKENS),
    operation("pairs", TOKENS * 64, 64, TOKENS),
    operation("(x + y + z) * 0.707", TOKENS, 2048),
    operation("x * sigmoid(x * 1.702)", TOKENS, 4096),
    operation("rms_norm(x, 1e-06) * w * silu(y)", TOKENS * 32, 128),
    operation("w * x + w2 * y", TOKENS, 4096),
]


def measure(found: Operation) -> tuple[Launch, int, int]:
    """The launch, the bytes that its operands and result hold, and the result's size."""
    description = describe([found])
    case = model_cases(description)[0]
    repeats, groups = case.repeats, case.groups
    shapes = {
        "full": (repeats, groups, case.width),
        "tiled": (groups, case.width // 2 if found.kind == "rope" else case.width),
        "column": (repeats, groups, 1),
        "row": (case.width,),
        "scalar": (),
    }
    operands = [np.ones(shapes[role], bfloat16) for role in description.roles.values()]
    with (
        tempfile.TemporaryDirectory() as folder,
        loaded(build(Path(folder), found)) as operator,
        record_launches() as launches,
    ):
        size = operator(*operands).size
    return launches[0], 2 * (size + sum(each.size for each in operands)), size


def chain_traffic(found: Operation) -> tuple[int, int]:
    """The kernels of upstream's chain, and the whole tensors that they move between them."""
    served = match(found, load_kernels(["iron"]), "npu2")
    if served.status != "composed":
        return 0, 0
    whole = [
        1 + sum(kernel.operands.get(name, "full") == "full" for name in kernel.pattern.operands)
        for kernel in served.kernels
    ]
    return len(whole), sum(whole)


def main() -> None:
    rate, shares, gains = RATES["npu2"].dram_bytes_per_s, [], []
    print(f"{'roofline':>8} {'bound':>7} {'scalar':>7} {'chain':>9} {'width':>6}  formula")
    for found in CASES:
        launch, useful, size = measure(found)
        modelled = launch.modelled
        seconds = modelled.seconds - modelled.launch_s
        shares.append(useful / rate / seconds)
        bound = "compute" if math.isclose(seconds, modelled.compute_s) else "DRAM"
        scalar = sum(core.scalar_ops for core in launch.cores) / size
        steps, tensors = chain_traffic(found)
        gain = (2 * size * tensors / rate + steps * RATES["npu2"].launch_s) / modelled.seconds
        gains += [gain] * (steps >= 3)
        chain = f"{gain:.2f}x ({steps})" if steps else ""
        text = found.attributes.get("formula") or f"RoPE, {found.attributes['layout']}"
        width = found.attributes["width"]
        print(f"{shares[-1]:8.0%} {bound:>7} {scalar:7.3f} {chain:>9} {width:6}  {text[:70]}")
    met = sum(share >= TARGET for share in shares)
    print(f"{met} of {len(shares)} reach {TARGET:.0%}; the median is {np.median(shares):.0%}")
    print(f"{sum(gain >= 2 for gain in gains)} of {len(gains)} chains of 3 or more are beaten 2x")


if __name__ == "__main__":
    main()
