"""The experts of a mixture: each token goes through those that its router chose."""

import re
from typing import Any

import numpy as np
from aie import iron
from ml_dtypes import bfloat16

from iron_analyze.operators.common.grouped.bank import Bank, Matrices
from iron_analyze.operators.common.grouped.design import Job
from iron_analyze.operators.common.grouped.layout import Layout, choose_layout
from iron_analyze.operators.common.grouped.panels import as_rows, to_panels
from iron_analyze.operators.common.host import Array, counted, from_device, to_device
from iron_analyze.operators.common.limits import check_limits
from iron_analyze.operators.common.plan import PANEL, Machine
from iron_analyze.operators.common.weights import bfloat16_array, padded
from iron_analyze.operators.moe_experts.design import expert_products, weighted_sums
from iron_analyze.operators.moe_experts.tiling import MATRICES, Launch, Weighing, launches


class MoeExperts:
    """Sums weight * down(activation(up(x))) over each token's experts.

    x is (tokens, hidden), and `indices` and `weights` (tokens, top_k). `down` is (experts,
    hidden, I). `up` is (experts, 2 I, hidden), whose halves give the x and y of `activation`, or
    (experts, I, hidden) if that has no y. Both may instead be lists of quantised matrices.
    With `scales_input`, a weight multiplies the expert's input in place of its result.
    """

    def __init__(self, *, activation: str = "silu(x) * y", scales_input: bool = False) -> None:
        self.activation, self.scales_input = activation, scales_input
        self.gated = re.search(r"\by\b", activation) is not None

    def pack(self, weight: Matrices) -> Bank:
        """Pass the result in place of `up` or `down`, so that an expert goes to the device once."""
        return Bank(weight)

    def __call__(
        self,
        x: Array,
        indices: Array,
        weights: Array,
        up: Matrices | Bank,
        down: Matrices | Bank,
        up_bias: Array | None = None,
        down_bias: Array | None = None,
    ) -> Array:
        x, indices, weights = bfloat16_array("x", x), np.asarray(indices), np.asarray(weights)
        up, down = Bank.of(up), Bank.of(down)
        self._check(x, indices, weights, up, down)
        up_bias, down_bias = (
            _checked("up_bias", up_bias, up),
            _checked("down_bias", down_bias, down),
        )
        hidden, choices_per_row = x.shape[1], indices.shape[1]
        flags = f"-DACTIVATION={self.activation.replace(' ', '')}", f"-DGATED={self.gated:d}"
        if self.scales_input:
            x, choices_per_row = _scaled_inputs(x, weights), 1
        total = _WeightedSum(np.ones(weights.shape) if self.scales_input else weights, hidden)
        first, second = self._layouts(up, down, up_bias, down_bias, total.weighing.width)
        for launch in launches(indices, min(first.heights, second.heights, key=len)):
            picks = [choices // choices_per_row for choices in launch.choices]
            rows = to_device(to_panels(x, picks, launch.height, first.inputs))
            job = Job(first, launch.height, len(picks), 1, first.inputs, activates=True)
            inner = _multiply(rows, up, up_bias, launch, job, flags)
            job = job._replace(layout=second, pitch=first.outputs, activates=False)
            results = _multiply(inner, down, down_bias, launch, job, flags).numpy()
            blocks = as_rows(results, launch.height, second.outputs)
            for block, choices in zip(blocks, launch.choices, strict=True):
                total.put(choices, block)
        return total.compute()

    def _layouts(
        self, up: Bank, down: Bank, up_bias: Array | None, down_bias: Array | None, outputs: int
    ) -> tuple[Layout, Layout]:
        """Each product makes all that the next step reads, padding included."""
        machine, (_, hidden, inner) = Machine.current(), down.shape
        second = choose_layout(
            inner, outputs, machine, has_bias=down_bias is not None, encoding=down.encoding
        )
        first = choose_layout(
            hidden,
            second.inputs << self.gated,
            machine,
            has_bias=up_bias is not None,
            gated=self.gated,
            encoding=up.encoding,
        )
        return first, second

    def _check(self, x: Array, indices: Array, weights: Array, up: Bank, down: Bank) -> None:
        if x.ndim != 2 or indices.ndim != 2 or len(indices) != len(x):
            raise ValueError(
                "x must be (tokens, hidden) and indices (tokens, top_k), "
                f"not {x.shape} and {indices.shape}"
            )
        if weights.shape != indices.shape:
            raise ValueError(f"weights must have the shape {indices.shape}, not {weights.shape}")
        if len(down.shape) != 3 or down.shape[1] != x.shape[1]:
            raise ValueError(f"down must be (experts, {x.shape[1]}, I), not {down.shape}")
        experts, hidden, inner = down.shape
        check_limits(
            __file__,
            "moe_experts",
            tokens=len(x),
            hidden_size=hidden,
            intermediate_size=inner,
            experts=experts,
            top_k=indices.shape[1],
            gated=self.gated,
            activation=self.activation,
        )
        if up.shape != (expected := (experts, inner << self.gated, hidden)):
            raise ValueError(f"up must have the shape {expected}, not {up.shape}")
        if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= experts:
            raise ValueError(f"indices must be integers from 0 to {experts - 1}")
        if up.quantized != down.quantized:
            raise ValueError("up and down must both be quantised, or neither")
        if up.quantized and any(each.order is not None for each in (*up.matrices, *down.matrices)):
            raise ValueError("experts whose inputs are reordered (desc_act) are not supported")


class _WeightedSum:
    """Gathers each token's rows beside its weights, and then sums them on the device."""

    def __init__(self, weights: Array, width: int) -> None:
        tokens, rows = weights.shape
        self.width = width
        self.weighing = plan = Weighing.of(tokens, rows, width, Machine.current())
        flow = plan.flows[0]
        self._flat = np.zeros(flow.size, np.uint16)
        tiles = self._flat[: tokens * plan.pieces * flow.tile].reshape(tokens, plan.pieces, -1)
        tiles.view(np.float32)[..., :rows] = weights[:, None]
        self._rows = tiles[..., plan.head :].reshape(tokens, plan.pieces, rows, -1, PANEL)

    def put(self, places: Array, rows: Array) -> None:
        """`rows` is (row, panel, lane), and `places` count through the flat weights."""
        plan = self.weighing
        used = counted(rows[: len(places), : plan.width // PANEL])
        tokens, choices = np.divmod(places, plan.rows)
        self._rows[tokens, :, choices] = used.reshape(len(places), plan.pieces, -1, PANEL)

    def compute(self) -> Array:
        plan = self.weighing
        result = iron.zeros(plan.flows[1].size, dtype=bfloat16)
        weighted_sums(to_device(self._flat.view(bfloat16)), result, weighing=plan)
        return from_device(result, (plan.tokens, self.width), (plan.tokens, plan.width))


def _scaled_inputs(x: Array, weights: Array) -> Array:
    """A row for each token and choice."""
    (tokens, hidden), top_k = x.shape, weights.shape[1]
    scaled = _WeightedSum(weights.reshape(-1, 1), hidden)
    rows = np.ascontiguousarray(padded(x, (tokens, scaled.weighing.width))).view(np.uint16)
    for choice in range(top_k):
        scaled.put(np.arange(choice, weights.size, top_k), rows.reshape(tokens, -1, PANEL))
    return scaled.compute()


def _multiply(
    x: Any, bank: Bank, biases: Array | None, launch: Launch, job: Job, flags: tuple[str, ...]
) -> Any:
    matrices = [
        bank.on_device(expert, job.layout, None if biases is None else biases[expert])
        for expert in launch.experts
    ]
    # The design does not read the spare ones.
    matrices += matrices[:1] * (MATRICES - len(matrices))
    result = iron.zeros(job.results, dtype=bfloat16)
    expert_products(x, *matrices, result, job=job, flags=flags)
    return result


def _checked(name: str, biases: Array | None, bank: Bank) -> Array | None:
    if biases is not None and (shape := bfloat16_array(name, biases).shape) != bank.shape[:2]:
        raise ValueError(f"{name} must have the shape {bank.shape[:2]}, not {shape}")
    return biases
