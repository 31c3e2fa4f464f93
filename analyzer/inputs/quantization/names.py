"""Matches a module, as transformers 5 names it, against the names that checkpoints use."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from iron_analyze.errors import IronAnalyzeError

Role = Literal["linear", "embedding", "experts", "router", "output"]

#: Each rule adds spellings to those that the rules before it gave.
_OLDER_SPELLINGS = (
    (r"^model\.language_model\.", ("model.", "language_model.model.", "language_model.")),
    (r"^model\.(?=\w*(vis|audio|projector|connector))", ("",)),
    (r"^lm_head$", ("language_model.lm_head",)),
    (r"\bvision_tower\.(?!vision_model)", ("vision_tower.vision_model.",)),
    (r"\.(gate|router)$", (".gate", ".router")),
    (r"\.experts\.gate_up_proj$", (".experts.0.gate_proj", ".experts.0.w1")),
    (r"\.experts\.(up|down)_proj$", (r".experts.0.\1_proj",)),
    (r"\.experts\.0\.down_proj$", (".experts.0.w2",)),
    (r"\.experts\.0\.(?=\w+_proj$)", (".switch_mlp.",)),
    (r"\.mlp\.(?=experts|switch_mlp|gate$|router$)", (".block_sparse_moe.", ".feed_forward.")),
)
_OTHER_TOWER = re.compile(
    r"(^|[._])(visual|vision|vit|image|audio|speech|projector|connector|merger|resampler)([._]|$)"
)


@dataclass(frozen=True)
class Module:
    """The module whose scheme is asked for."""

    path: str
    role: Role
    in_features: int

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """Its path and the paths it may have in a checkpoint, where experts are separate."""
        paths = [self.path.replace("*", "0")]
        if self.role == "experts" and self.path.endswith("experts"):
            paths.append(f"{paths[0]}.gate_up_proj")
        for pattern, replacements in _OLDER_SPELLINGS:
            paths += [re.sub(pattern, new, path) for path in paths for new in replacements]
            paths = list(dict.fromkeys(paths))
        return tuple(paths)

    @property
    def in_other_tower(self) -> bool:
        """Whether it is part of a vision or audio encoder, or of their projector."""
        return bool(_OTHER_TOWER.search(self.path))

    @property
    def in_block(self) -> bool:
        """Whether it is inside one of a stack of layers."""
        return bool(re.search(r"\.(\d+|\*)\.", self.path))


class NameList:
    """Entries match whole steps of a path, so `mlp.gate` does not match `mlp.gate_proj`.

    An entry may hold `*`, or be a regular expression that starts with `re:`. With `anywhere`, a
    plain entry also matches everything inside the module that it names.
    """

    def __init__(self, entries: Iterable[str], *, anywhere: bool = True) -> None:
        self._anywhere = anywhere
        self._plain: set[str] = set()
        self._patterns: list[Callable[[str], object]] = []
        for entry in entries:
            if entry.startswith("re:"):
                self._patterns.append(_compile(entry.removeprefix("re:")))
            elif "\\" in entry or re.search(r"[(\[|$^]", entry):
                self._patterns.append(_compile(rf"(?:{entry})(?:\.|$)"))
            elif "*" in entry:
                # `layers.*.mlp` is a glob; `.*mlp` and `visual.*` mean the same as globs too.
                glob = entry.replace(".*", "*") if entry.startswith(".*") else entry
                self._patterns += [
                    re.compile(fnmatch.translate(glob + end)).match for end in ("", ".*")
                ]
            else:
                self._plain.add(entry.strip(".").removesuffix(".weight"))

    def matches(self, module: Module) -> bool:
        """Whether an entry names the module under any of its spellings."""
        return any(self._matches_path(path) for path in module.spellings)

    def _matches_path(self, path: str) -> bool:
        if any(matches(path) for matches in self._patterns):
            return True
        if not self._anywhere:
            return path in self._plain
        steps = path.split(".")
        return any(
            ".".join(steps[start:end]) in self._plain
            for end in range(len(steps) + 1)
            for start in range(end)
        )


def _compile(pattern: str) -> Callable[[str], object]:
    """A test for a pattern from the config. Unlike `re`, `regex` can give up on an endless one."""
    import regex  # type: ignore[import-untyped]

    def refusal(cause: str) -> IronAnalyzeError:
        return IronAnalyzeError(
            f"quantization_config lists the pattern {pattern[:80]!r}, which {cause}",
            "correct that entry in the config",
        )

    def matches(path: str) -> object:
        try:
            return compiled.match(path, timeout=1)
        except TimeoutError as error:
            raise refusal("takes too long to match") from error

    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise refusal(f"is not a regular expression: {error}") from error
    return matches
