"""Names the tower that a module call belongs to."""

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from iron_analyze.scan.trace.graph import Call


class TowerNames:
    """A tower is a module built from a sub-config, or one half of an encoder-decoder."""

    def __init__(self, model: PreTrainedModel) -> None:
        by_config = {
            id(value): key.removesuffix("_config").replace("_", " ")
            for key, value in vars(model.config).items()
            if isinstance(value, PreTrainedConfig)
        }
        self._names: dict[nn.Module, str] = {
            module: by_config[id(vars(module)["config"])]
            for module in model.modules()
            if id(vars(module).get("config")) in by_config and _has_stack(module)
        }
        if getattr(model.config, "is_encoder_decoder", False):
            for path, module in model.named_modules():
                if path.count(".") < 2 and (name := path.rpartition(".")[2]) in (
                    "encoder",
                    "decoder",
                ):
                    self._names.setdefault(module, name)

    def of_call(self, call: Call | None) -> str | None:
        names = [self._names.get(outer.module) for outer in (call.lineage() if call else ())]
        return next(filter(None, reversed(names)), None)

    def of_module(self, module: nn.Module) -> str | None:
        return next(filter(None, map(self._names.get, module.modules())), None)


def _has_stack(module: nn.Module) -> bool:
    """Tells a tower from a projector that merely reads the tower's config."""
    is_model = isinstance(module, PreTrainedModel) or (
        not module._modules and hasattr(module, "cause")
    )
    return is_model or any(isinstance(inner, nn.ModuleList) for inner in module.modules())
