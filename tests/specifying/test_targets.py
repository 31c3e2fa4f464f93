import pytest

from iron_analyze import IronAnalyzeError
from iron_analyze.checking import analyse
from iron_analyze.specifying.target import choose_target


@pytest.fixture(scope="module")
def mixtral():
    return analyse("mixtral", registries="iron", cache=False)


@pytest.mark.parametrize(
    ("layer", "kind", "is_gap"),
    [
        ("moe_router", "moe_router", True),
        ("MixtralExperts", "moe_experts", True),
        (" mixtralexperts ", "moe_experts", True),
        ("model.layers.*.mlp.gate", "moe_router", True),
        ("model.layers.3.mlp.gate", "moe_router", True),
        ("model.layers.0.mlp", "moe_experts", True),
        ("MixtralSparseMoeBlock", "moe_experts", True),
        ("MixtralAttention", "attention", False),
        ("self_attn:rope", "rope", False),
        ("MixtralRMSNorm", "rms_norm", False),
        ("lm_head", "linear", False),
    ],
)
def test_names_of_a_layer(mixtral, layer, kind, is_gap):
    target = choose_target(mixtral, layer)
    assert (target.kind, target.gap is not None) == (kind, is_gap)
    assert (target.prefill.phase, target.decode.phase) == ("prefill", "decode")
    assert target.prefill.path == target.decode.path


@pytest.mark.parametrize(
    ("layer", "hint"),
    [
        ("MixtralExprts", "MixtralExperts"),
        ("router", "moe_router"),
        ("", "moe_experts"),
        ("z" * 10**6, "moe_experts"),
        ("self_attn:conv1d", "self_attn:rope"),
    ],
    ids=["typo", "part", "empty", "huge", "kind"],
)
def test_an_unknown_layer_lists_the_nearest(mixtral, layer, hint):
    with pytest.raises(IronAnalyzeError) as raised:
        choose_target(mixtral, layer)
    assert hint in raised.value.hint and len(raised.value.message) < 400
