"""What the makers of inputs may consult, and what they make."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedConfig

from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.trace.feeds.processors import processor_defaults
from iron_analyze.scan.trace.recorder import activation
from iron_analyze.scan.trace.shapes import DTYPE

#: Words in the name of a sub-config that say which input its sizes are for.
_SUB_CONFIG_WORDS = {
    "vision": ("vision", "visual", "image", "video", "backbone"),
    "audio": ("audio", "speech", "acoustic", "codec", "encoder"),
    "text": ("text",),
}


@dataclass(frozen=True)
class Part:
    """The arguments that carry one modality, and in words what they stand for."""

    description: str
    arguments: Mapping[str, Any]
    #: The words for those arguments that `description` does not cover.
    others: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    config: PreTrainedConfig
    #: The model's own preprocessor files.
    preprocessor: Mapping[str, Any]
    options: ScanOptions
    seq_len: int
    #: The parameters of the function to be fed, and whether each is required.
    parameters: Mapping[str, bool] = field(default_factory=dict)
    #: The whole model's type, where `config` is that of one tower.
    outer_type: str = ""
    #: By modality, how many of the prompt's tokens stand for that input.
    placeholders: Mapping[str, int] = field(default_factory=dict)

    @property
    def batch(self) -> int:
        return self.options.batch

    def takes(self, *names: str) -> str:
        """The first of `names` that the function has, or ""."""
        return next((name for name in names if name in self.parameters), "")

    def if_required(self, **arguments: Any) -> dict[str, Any]:
        return {name: item for name, item in arguments.items() if self.parameters.get(name)}

    def setting(self, modality: str, *names: str, default: Any = None) -> Any:
        """The first of `names` set in the sub-config for `modality`, the config or any other."""
        words = _SUB_CONFIG_WORDS.get(modality, (modality,))
        ranked = sorted(configs(self.config), key=lambda c: not any(w in c[0] for w in words))
        found = (_field(config, name) for _, config in ranked for name in names)
        return next(filter(None, found), default)

    def processor(self, modality: str) -> Mapping[str, Any]:
        """The preprocessor's settings: the model's files, over the defaults of its class."""
        types = (self.outer_type, *(config.model_type for _, config in configs(self.config)))
        defaults = (processor_defaults(name, modality) for name in types if name)
        return {**next(filter(None, defaults), {}), **self.preprocessor}


def configs(config: PreTrainedConfig, name: str = "") -> Iterator[tuple[str, PreTrainedConfig]]:
    yield name, config
    for key, value in vars(config).items():
        if isinstance(value, PreTrainedConfig):
            yield from configs(value, f"{name}.{key}")


def signal(*shape: int) -> torch.Tensor:
    """An input whose values are not known."""
    return activation(shape, DTYPE)


def ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.long)


def _field(config: PreTrainedConfig, name: str) -> Any:
    # A config may refuse to give one value for a field that varies by layer.
    return vars(config)[name] if name in vars(config) else getattr(config, name, None)
