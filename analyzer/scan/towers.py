"""Names the tower that a module call belongs to."""

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.graph import Call, Origin
from iron_analyze.scan.trace.record import Pass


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
        self._paths = {
            path: self._names[module]
            for path, module in model.named_modules()
            if path and module in self._names
        }

    def of_call(self, call: Call | None) -> str | None:
        """The outermost tower that made the call, or else that holds the module called."""
        if call is None:
            return None
        names = [self._names.get(outer.module) for outer in call.lineage()]
        return next(filter(None, reversed(names)), None) or self._holding(call.path)

    def _holding(self, path: str) -> str | None:
        return next((n for top, n in self._paths.items() if f"{path}.".startswith(f"{top}.")), None)

    def of_module(self, path: str, module: nn.Module) -> str | None:
        """The outermost tower around `module`, or else the first one in it."""
        inner = filter(None, map(self._names.get, module.modules()))
        return self._holding(path) or next(inner, None)

    def outside(self, done: Pass) -> str:
        """The name of a pass's work outside any tower, which is a projector only if it has one."""
        working = {node.call for node in done.nodes if node.origin == Origin.ACTIVATION}
        towers = {self.of_call(call) for call in working}
        return (
            done.label
            if None in towers and len(towers) > 1
            else done.label.removesuffix(" projector")
        )


def inputs_by_tower(done: Pass, names: TowerNames) -> dict[str, str]:
    """For each tower of a pass, the made-up inputs that flow into it."""
    behind = {value: {words} for value, words in done.sources.items()}
    outside = names.outside(done)
    found: dict[Call | None, set[str]] = {}
    for node in done.nodes:
        read = {words for use in node.inputs for words in behind.get(use.value, ())}
        behind |= dict.fromkeys(node.outputs, read)
        computed = read if node.origin == Origin.ACTIVATION else ()
        found.setdefault(node.call, set()).update(computed)
    towers: dict[str, set[str]] = {}
    for call, read in found.items():
        towers.setdefault(names.of_call(call) or outside, set()).update(read)
    order = dict.fromkeys(done.sources.values())
    return {
        tower: ", ".join(words for words in order if words in read) or done.inputs
        for tower, read in towers.items()
    }


def _has_stack(module: nn.Module) -> bool:
    """Tells a tower from a projector that merely reads the tower's config."""
    is_model = isinstance(module, PreTrainedModel | UnbuiltTower)
    return is_model or any(isinstance(inner, nn.ModuleList) for inner in module.modules())
