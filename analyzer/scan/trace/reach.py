"""Finds the parts of a model that no pass has run, so that none is left out in silence."""

from collections.abc import Collection, Iterator

from torch import nn

from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.graph import Node


class Reach:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self._reached: set[nn.Module] = set()
        self._skipped: set[nn.Module] = set()

    def add(
        self, nodes: list[Node], called: Collection[nn.Module], skipped: Collection[nn.Module]
    ) -> None:
        """Takes in one pass. A module counts as run if only its weights were read."""
        self._reached.update(called)
        self._skipped.update(skipped)
        for name in {use.value.name for node in nodes for use in node.inputs} - {""}:
            self._reached.add(self.model.get_submodule(name.rpartition(".")[0]))

    def missed(self) -> list[tuple[str, nn.Module]]:
        """The outermost modules that hold matrices or kernels of which none was used."""
        return [(path, m) for path, m in self._unused("", self.model) if _has_work(m)]

    def idle(self) -> list[str]:
        """Unused modules that hold only tables or vectors, such as the embedding of a prompt."""
        unused = self._unused("", self.model)
        return [path for path, m in unused if not _has_work(m) and list(m.parameters())]

    def _unused(self, path: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
        if module in self._skipped:
            return
        if not self._touched(module):
            yield path, module
            return
        children = list(module.named_children())
        is_bank = isinstance(module, nn.ModuleList | nn.ModuleDict)
        ran = {_outline(child) for _, child in children if is_bank and self._touched(child)}
        for name, child in children:
            # Of a bank of like modules, such as experts, one input runs only some.
            if self._touched(child) or not (ran and _outline(child) in ran):
                yield from self._unused(f"{path}.{name}".lstrip("."), child)

    def _touched(self, module: nn.Module) -> bool:
        return any(inner in self._reached for inner in module.modules())


def _outline(module: nn.Module) -> tuple[object, ...]:
    return (type(module), *(tuple(weight.shape) for weight in module.parameters()))


def _has_work(module: nn.Module) -> bool:
    return any(
        isinstance(inner, UnbuiltTower)
        or (
            not isinstance(inner, nn.Embedding | nn.ParameterList | nn.ParameterDict)
            and any(weight.dim() > 1 for weight in inner.parameters(recurse=False))
        )
        for inner in module.modules()
    )
