"""`scaffold`: the library function behind the command of that name."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iron_analyze.checking import ModelLike, analyse
from iron_analyze.emulator.devices import DEFAULT_NPU
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.scaffolding.drafts import Draft, drafts_for
from iron_analyze.scaffolding.writing import write_folders
from iron_analyze.specifying.target import choose_target


@dataclass(frozen=True)
class Operator:
    """A folder that `scaffold` wrote."""

    folder: Path
    #: The id of the gap that it is for.
    gap: str
    layer: str
    #: If not, the body of its kernel is left to write.
    complete: bool
    files: tuple[Path, ...]
    #: Why no test ties its reference to transformers, when none does.
    untied: str


@dataclass(frozen=True)
class Scaffold:
    operators: tuple[Operator, ...]
    #: By id, why a gap got no operator.
    skipped: Mapping[str, str]
    #: What to run next: the tests, and the check that then counts the operators.
    test_command: str
    check_command: str


def scaffold(
    model: ModelLike,
    output: str | os.PathLike[str],
    *,
    layer: str | None = None,
    force: bool = False,
    **options: Any,
) -> Scaffold:
    """Writes an operator folder under `output` for one layer, or for every gap.

    Args:
        model: As for `check`.
        output: The folder to put the operators' folders in. It is made if need be.
        layer: A gap's id, a module class or a module path. By default, every gap.
        force: Replace generated files that exist. Other files are never touched.
        options: The other arguments of `check`.

    Raises:
        IronAnalyzeError: Nothing was written, for the reason that it gives.
    """
    if not os.fspath(output):
        raise IronAnalyzeError("the output folder has no name", "give one, as in -o npu-ops")
    root = Path(os.path.expanduser(output))
    analysis = analyse(model, **options)
    # Once a gap is closed another may inherit its id, and must not be sent to the same folder.
    in_use = [kernel.name for kernel in analysis.kernels if kernel.registry == "operators"]
    drafts: list[tuple[str, Draft]] = []
    failures: dict[str, IronAnalyzeError] = {}
    for name in [gap.id for gap in analysis.report.gaps] if layer is None else [layer]:
        target = choose_target(analysis, name)
        try:
            taken = [draft.name for _, draft in drafts] + (in_use if target.gap else [])
            drafts += [(target.id, draft) for draft in drafts_for(target, taken)]
        except IronAnalyzeError as error:
            failures[target.id] = error
    if failures and not drafts:
        raise next(iter(failures.values()))
    if drafts:
        write_folders(root, {draft.name: draft.files for _, draft in drafts}, force)
    written = tuple(_written(root / draft.name, gap, draft) for gap, draft in drafts)
    device = analysis.report.device
    test = ["test", _argument(written[0].folder if len(written) == 1 else root)]
    check = ["check", analysis.report.model.name, *analysis.flags]
    return Scaffold(
        written,
        {gap: error.message for gap, error in failures.items()},
        _command(*test, *(("--device", device) if device != DEFAULT_NPU else ())),
        _command(*check, *(("--operators", _argument(root)) if str(output) not in check else ())),
    )


def _written(folder: Path, gap: str, draft: Draft) -> Operator:
    files = tuple(folder / name for name in draft.files)
    return Operator(folder, gap, draft.layer, draft.complete, files, draft.untied)


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _command(*words: str) -> str:
    return shlex.join(["iron-analyze", *words])
