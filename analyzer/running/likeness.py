"""A twin is built from the config, so it would lack whatever was changed in a loaded model."""

from collections.abc import Iterator

from torch import nn

from iron_analyze.errors import IronAnalyzeError


def refuse_if_unlike(original: nn.Module, twin: nn.Module) -> None:
    for name, weight in original.named_parameters():
        if weight.is_meta:
            raise IronAnalyzeError(f"{name} has no values", "load the whole model on the CPU")
    if place := next(_differences(original, twin), None):
        raise IronAnalyzeError(
            f"{place} is not what the model's config describes",
            "merge any adapter, and make the config state what you changed",
        )


def _differences(original: nn.Module, twin: nn.Module) -> Iterator[str]:
    layers = dict(original.named_modules(remove_duplicate=False))
    for path, built in twin.named_modules(remove_duplicate=False):
        if path not in layers or not _same_layer(layers[path], built):
            yield path
    given, expected = (dict(m.named_parameters(remove_duplicate=False)) for m in (original, twin))
    yield from sorted(given.keys() ^ expected.keys())
    yield from (name for name, weight in expected.items() if given[name].shape != weight.shape)


def _same_layer(given: nn.Module, built: nn.Module) -> bool:
    """Some of transformers' models have a subclass for each implementation of attention."""
    is_variant = isinstance(given, type(built)) and given.__module__ == built.__module__
    # By name, because a parametrised layer has a class of its own.
    return is_variant or type(given).__name__ == type(built).__name__
