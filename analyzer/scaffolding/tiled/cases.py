"""The sizes at which an operator is tested."""

from collections import Counter
from typing import Any

from iron_analyze.scaffolding.tiled.plan import Sizes, Use
from iron_analyze.scaffolding.tiled.tiling import Family

#: The multiply-adds that the emulator gets through in seconds, even in a scalar kernel.
WORK_LIMIT = 1 << 31

#: By name, what a case changes in the sizes and settings of the heaviest operation.
Cases = dict[str, Sizes]


def model_cases(family: Family) -> Cases:
    return {name: _changes(family, use) for name, use in _named_uses(family).items()}


def run_cases(family: Family) -> Cases:
    """For each build of the kernel a small case, and then each of the model's, cut if need be."""
    uses = _named_uses(family)
    builds: dict[object, Use] = {}
    for use in uses.values():
        if use.small:
            builds.setdefault((*use.constants.values(), use.options.get("causal")), use)
    cases = {
        _numbered("small", number): _changes(family, use, {**_small(use), **use.small_options})
        for number, use in enumerate(builds.values(), 1)
    }
    for name, use in uses.items():
        sizes = _cut(use)
        if sizes == use.sizes:
            cases[name] = _changes(family, use)
        elif (changes := _changes(family, use, sizes)) not in cases.values():
            cases[f"{name}-cut"] = changes
    return cases


def _changes(family: Family, use: Use, more: Sizes | None = None) -> Sizes:
    base = {**family.uses[0].sizes, **family.uses[0].options}
    wanted = {**use.sizes, **use.options, **(more or {})}
    return {name: value for name, value in wanted.items() if value != base[name]}


def _named_uses(family: Family) -> dict[str, Use]:
    seen: Counter[str] = Counter()
    named: dict[str, Use] = {}
    for operation, use in zip(family.operations, family.uses, strict=True):
        if all((use.sizes, use.options) != (old.sizes, old.options) for old in named.values()):
            seen[operation.phase] += 1
            named[_numbered(operation.phase, seen[operation.phase])] = use
    return named


def _numbered(name: str, number: int) -> str:
    return f"{name}-{number}" if number > 1 else name


def _small(use: Use) -> Sizes:
    """Where a window alone is large, the sizes that are meant to be small are not."""
    if use.work(**{**use.sizes, **use.small}) <= WORK_LIMIT:
        return use.small
    return {name: min(size, use.sizes[name]) for name, size in use.small.items()}


def _cut(use: Use) -> Sizes:
    sizes = dict(use.sizes)
    for name, least in use.small.items():
        while name not in use.options and use.work(**sizes) > WORK_LIMIT:
            if (smaller := _halved(sizes[name], least)) == sizes[name]:
                break
            sizes[name] = smaller
    return sizes


def _halved(size: Any, least: Any) -> Any:
    if isinstance(size, tuple):
        return tuple(map(_halved, size, least))
    return min(size, max(size // 2, least))
