"""Limits on what is read, and checks on the sizes that a config states."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from iron_analyze.errors import IronAnalyzeError

MAX_CONFIG_BYTES = 16 * 2**20
MAX_SOURCE_BYTES = 2 * 2**20
MAX_SOURCE_FILES = 200
MAX_NESTING = 32
MAX_LAYERS = 2048
MAX_EXPERTS = 2**16
MAX_LABELS = 2**20
MAX_SIZE = 2**32

#: Keys whose members are the user's words or another tool's settings, not sizes.
_FREE_FORM = re.compile(r"id2label|label2id|auto_map|task_specific_params|quantization(_config)?")
_LAYER_COUNT = re.compile(
    r"(.*_)?(layers|blocks|depths?|stages|repeats|stacks|cycles|passes|loops|iters|flows|times)"
    r"|(.*_)?(n|num)_?(\w+_)?(layer|block|level|stack)s?"
    r"|(.*_)?(layer|block|stage)s?_(num|count|number|per_[a-z]+)"
    r"|(.*_)?(n|num)_(codebooks|quantizers|\w+_groups|feedforward_networks|hash_functions)"
    r"|inner_group_num|num_self_attends_per_block|altup_num_inputs|group_detr|pretraining_tp"
    r"|n_codes_total|num_query_pool|num_point_embeddings|ngram(_size)?",
    re.IGNORECASE,
)
#: These hold positions of layers, or a distance, so they are not added up.
_TOTALLED = re.compile(r"depths|(.*_)?(num|numb|repeats|per_stage)(_.*)?")
_NOT_A_COUNT = re.compile(r"(max|min)_depth|.*(size|dim|heads|channels|tokens?)_per_\w+")
_PER_LAYER_LIST = re.compile(r".*(layer|block|stage|depth|pattern|hidden_sizes|ratios|rates).*")
_SIZE = re.compile(r"(n|num|d)_\w+|(.*_)?(sizes?|dims?|heads|channels|width|rank|experts|window)")
_CEILINGS = (
    (re.compile(r"(.*_)?(experts|expert_num|heads?)"), MAX_EXPERTS),
    (re.compile(r"num_(\w+_)?(labels|classes)"), MAX_LABELS),
)
#: No model works with none of these. Other sizes use 0 and -1 for "off" or "automatic".
_POSITIVE = re.compile(
    r"(hidden|intermediate|moe_intermediate|vocab|patch|image|state)_size|hidden_sizes|depths"
    r"|num_(hidden_layers|layers|attention_heads|key_value_heads|heads|channels|mel_bins)"
    r"|n_(embd|layers?|heads?|positions|inner)|d_(model|ff|kv)|(head|embed|model|ffn)_dim"
    r"|(en|de)coder_(layers|attention_heads|ffn_dim)|max_position_embeddings|conv_kernel"
    r"|num_transformer_layers|ffn_hidden_size|kv_lora_rank"
)
_EXPERTS_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")


def refuse_oversized(label: str, size: int, limit: int) -> None:
    """Raise if a file, or a set of files, is larger than `limit` bytes."""
    if size > limit:
        raise IronAnalyzeError(
            f"{label} is too large: {size:,} bytes, and the limit is {limit // 2**20} MiB",
            "check that this is the right file; weights are never needed",
        )


def check_sizes(name: str, config: Mapping[str, Any]) -> None:
    """Raise, naming the key, if a size at any depth is senseless or past its limit."""
    for problem in _problems(config, prefix=""):
        raise IronAnalyzeError(f"{name}: {problem}", "correct that key in the config")


def _problems(section: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for key, value in section.items():
        if _FREE_FORM.fullmatch(key):
            continue
        # Attention without rotary channels records their number, 0, as its head size.
        if key == "head_dim" and value == 0 == section.get("qk_rope_head_dim"):
            continue
        if problem := _value_problem(key, value):
            yield f"{prefix}{key} {problem}"
        for member in _leaves(value):
            if isinstance(member, Mapping):
                yield from _problems(member, f"{prefix}{key}.")
    yield from _routing_problems(section, prefix)


def _value_problem(key: str, value: Any) -> str | None:
    counts_layers = bool(_LAYER_COUNT.fullmatch(key)) and not _NOT_A_COUNT.fullmatch(key)
    positive = bool(_POSITIVE.fullmatch(key))
    listed = isinstance(value, list) or (isinstance(value, str) and key.endswith("pattern"))
    if listed and len(value) > MAX_LAYERS and _PER_LAYER_LIST.fullmatch(key):
        return f"lists {len(value):,} layers, and the limit is {MAX_LAYERS:,}"
    if not (counts_layers or positive or _SIZE.fullmatch(key)):
        return None

    ceiling = next((limit for keys, limit in _CEILINGS if keys.fullmatch(key)), MAX_SIZE)
    if counts_layers:
        ceiling = MAX_LAYERS
    members = [member for member in _leaves(value) if not isinstance(member, Mapping | None)]
    for member in members:
        if positive and not _is_positive_integer(key, member):
            return f"must be a positive whole number, but is {_shown(member)}"
        if isinstance(member, str) and member.strip().isdigit():
            return f"must be a number, but is the text {_shown(member)}"
        if isinstance(member, int | float) and member > ceiling:
            return f"is {_shown(member)}, and the limit is {ceiling:,}"
        # A list of layers may count them from the end.
        if isinstance(member, int) and member < -1 and not key.endswith(("layers", "dim", "dims")):
            return f"must not be negative, but is {member}"
    if counts_layers and _TOTALLED.fullmatch(key):
        total = sum(member for member in members if isinstance(member, int))
        if total > MAX_LAYERS:
            return f"adds up to {total:,} layers, and the limit is {MAX_LAYERS:,}"
    return None


def _routing_problems(section: Mapping[str, Any], prefix: str) -> Iterator[str]:
    chosen = section.get("num_experts_per_tok")
    for key in _EXPERTS_KEYS:
        experts = section.get(key)
        if not (isinstance(chosen, int) and isinstance(experts, int)):
            continue
        # Dense members of a family state one expert, or none of either.
        if not (0 < chosen <= experts or experts == 1 or chosen == experts == 0):
            yield f"{prefix}num_experts_per_tok is {chosen}, but {prefix}{key} is {experts}"


def _is_positive_integer(key: str, value: Any) -> bool:
    if key == "max_position_embeddings" and isinstance(value, float):
        # Some config classes compute it from a duration.
        return value > 0 and value.is_integer()
    return type(value) is int and value > 0


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for member in value:
            yield from _leaves(member)
    else:
        yield value


def _shown(value: Any) -> str:
    return json.dumps(value)[:40]
