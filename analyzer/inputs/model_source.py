"""Everything about a model that a scan may read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from iron_analyze.inputs.hub_address import HubAddress


@dataclass(frozen=True)
class ModelSource:
    """A model's small files, already parsed. Weights are never part of it."""

    name: str
    #: `config.json`; only `model_type` when the user named a type.
    config: Mapping[str, Any]
    #: The settings of the image and audio preprocessors, merged; empty when there are none.
    preprocessor: Mapping[str, Any] = field(default_factory=dict)
    #: File name to text, for a model whose code transformers does not ship.
    custom_code: Mapping[str, str] = field(default_factory=dict)
    #: The folder that holds the custom code, or else `config.json`.
    folder: Path | None = None
    notes: tuple[str, ...] = ()
    #: Where on the Hub its files are.
    address: HubAddress | None = None
    #: Whether the user named an adapter, and this is its base model.
    is_adapted: bool = False
