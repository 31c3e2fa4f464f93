"""The kinds of operation, and the attributes of each that a kernel may put limits on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEVICES = ("npu1", "npu2")

#: How much of a row-wise operation's shape an operand spans: all of it, one row shared by all
#: rows, one value per row, one value in all, or a block of rows that repeats.
ROLES = ("full", "row", "column", "scalar", "tiled")


@dataclass(frozen=True)
class Kind:
    """`features` change what is computed, so a kernel has only those that it declares."""

    #: Attribute name to the words used for it in reports.
    attributes: Mapping[str, str] = field(default_factory=dict)
    features: Mapping[str, str] = field(default_factory=dict)
    #: The attributes whose product is the work done, to state what padding wastes.
    work: tuple[str, ...] = ()
    by_formula: bool = False

    def words(self, attribute: str) -> str:
        return {**self.attributes, **self.features}.get(attribute) or attribute.replace("_", " ")


def _names(*plain: str, **worded: str) -> dict[str, str]:
    return {**dict.fromkeys(plain, ""), **worded}


_BY_FORMULA = Kind(_names("rows", "size", width="row length"), by_formula=True)
_MATRIX = Kind(
    _names("rows", in_features="K", out_features="N"),
    _names(bias="a bias", batch="a batch of matrices"),
    work=("rows", "in_features", "out_features"),
)
_WINDOW = _names("kernel", "stride", "padding", "dilation", "square", "batch")
_CONVOLUTION = Kind(
    _WINDOW
    | _names("padding_end", "output_padding")
    | _names(
        "in_channels", "out_channels", "groups", "grouping", "causal", "positions", "rank", "taps"
    ),
    _names(bias="a bias"),
    work=("in_channels", "out_channels", "positions", "taps"),
)
_POOL = Kind(
    _WINDOW | _names("channels", "rank", "count_include_pad"),
    _names(
        "ceil_mode",
        adaptive="adaptive windows",
        divisor="a fixed divisor",
        indices="the places of its maxima",
    ),
)
_SCAN_SIZES = _names("batch", "tokens", "state_size")
_SIZED = Kind(_names("function", "size"))

KINDS: Mapping[str, Kind] = {
    **dict.fromkeys(["pointwise", "rowwise", "rms_norm", "layer_norm", "softmax"], _BY_FORMULA),
    **dict.fromkeys(["linear", "matmul"], _MATRIX),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "conv_transpose"], _CONVOLUTION),
    **dict.fromkeys(["max_pool", "avg_pool"], _POOL),
    "attention": Kind(
        _names(
            "batch",
            "heads",
            "causal",
            "cross",
            "scale",
            "queries",
            "keys",
            kv_heads="KV heads",
            head_dim="head size",
            value_dim="value size",
            group_width="heads per KV head times head size",
        ),
        _names(
            "sinks",
            window="a sliding window",
            chunk="chunked masking",
            soft_cap="a soft cap",
            bias="an additive bias",
            custom_mask="an irregular mask",
        ),
        work=("queries", "keys", "head_dim"),
    ),
    "rope": Kind(_names("layout", "rows", width="row length"), work=("rows", "width")),
    "group_norm": Kind(_names("channels", "groups", "group_size", "eps", "affine")),
    "reduce": Kind(_names("function", "rows", "inner", width="reduced length")),
    "embedding": Kind(_names("rows", "entries", width="row length")),
    "copy": Kind(_names("function", "size", run="contiguous run", whole="result size")),
    "select": Kind(
        _names("function", "size", "rows", "inner", "k", width="row length"),
        _names(sorted="results in order", smallest="choosing the smallest"),
    ),
    "moe_router": Kind(
        _names("tokens", "hidden_size", "experts", "top_k", "scoring", "scores_first")
        | _names("top_groups", "group_best", "scale"),
        _names(
            bias="a bias",
            selection_bias="a selection bias",
            groups="expert groups",
            renormalize="renormalised weights",
            scaled="scaled weights",
            irregular="a rule of the model's own",
        ),
    ),
    "moe_experts": Kind(
        _names(
            "tokens", "hidden_size", "intermediate_size", "experts", "top_k", "gated", "activation"
        ),
        _names(
            bias="a bias",
            scales_input="routing weights on the input",
            irregular="arithmetic of the model's own",
        ),
    ),
    "selective_scan": Kind(
        _SCAN_SIZES | _names("channels"),
        _names(gate="an output gate", plain_step="a time step without softplus"),
    ),
    "ssd_scan": Kind(
        _SCAN_SIZES | _names("heads", "groups", "softplus", "row_width", head_dim="head size"),
        _names(gate="an output gate", step_limit="a clamped time step"),
        work=("heads", "head_dim", "state_size"),
    ),
    "gated_delta_rule": Kind(
        _names("batch", "tokens", "heads", "key_heads", "key_dim", "value_dim", "l2_norm"),
        _names(channel_decay="a decay per channel"),
    ),
    "dequantize": Kind(
        _names("method", "format", "bits", "group_size", "in_features", "out_features"),
        _names(zero_point="zero points", block="block scales"),
    ),
    **dict.fromkeys(
        ["gather", "scatter", "cumulative", "resample", "fft", "recurrent", "random"],
        _SIZED,
    ),
}
