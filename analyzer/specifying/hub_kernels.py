"""The Hub kernels that transformers would swap in for a layer. None is looked up or loaded."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from transformers.integrations import hub_kernels
from transformers.modeling_flash_attention_utils import FLASH_ATTN_KERNEL_FALLBACK

from iron_analyze.specifying.facts import HubKernel

#: Keys of transformers' table of whole kernels, by the kind or the format that they serve.
_WHOLE_KERNELS = {
    "moe_experts": ("sonic-moe", "megablocks"),
    "fp8_e4m3": ("finegrained-fp8",),
    "nvfp4": ("nvfp4",),
}


def marked(names: Iterable[str]) -> list[HubKernel]:
    """`names` are those under which transformers marks layers and functions as replaceable."""
    mapping = hub_kernels.get_kernel_mapping_transformers()
    return [
        HubKernel(name, list(dict.fromkeys(_repositories(mapping[name]))))
        for name in dict.fromkeys(names)
        if name in mapping
    ]


def for_interface(subject: str) -> list[HubKernel]:
    """For attention, experts and weight formats, which are chosen by a setting and not a mark."""
    if subject == "attention":
        return [HubKernel(name, [repo]) for name, repo in FLASH_ATTN_KERNEL_FALLBACK.items()]
    table = hub_kernels._HUB_KERNEL_MAPPING
    names = [name for name in _WHOLE_KERNELS.get(subject, ()) if name in table]
    return [HubKernel(name, [table[name]["repo_id"]]) for name in names]


def _repositories(entry: Any) -> Iterator[str]:
    if isinstance(entry, Mapping):
        for inner in entry.values():
            yield from _repositories(inner)
    else:
        yield entry._repo_id
