"""`spec`: the library function behind the command of that name."""

import json
import shlex
from typing import Any, overload

from iron_analyze.checking import ModelLike, analyse
from iron_analyze.specifying.document import GapList, Spec
from iron_analyze.specifying.equations import equations
from iron_analyze.specifying.facts import facts_of
from iron_analyze.specifying.nearest import nearest_kernels
from iron_analyze.specifying.plan import plan_for
from iron_analyze.specifying.target import Target, choose_target
from iron_analyze.specifying.traps import traps_of


@overload
def spec(model: ModelLike, layer: str, **options: Any) -> Spec: ...
@overload
def spec(model: ModelLike, layer: None = None, **options: Any) -> GapList: ...
def spec(model: ModelLike, layer: str | None = None, **options: Any) -> Spec | GapList:
    """Specifies the operator for one layer of a model, or without `layer` lists the gaps.

    Either result has `to_markdown()` and `to_dict()`.

    Args:
        model: As for `check`.
        layer: A gap's id, a module class, a module path or a kind of operation. `LAYER:KIND`
            picks one of a module's operations.
        options: The other arguments of `check`.

    Raises:
        IronAnalyzeError: As for `check`, or the model has no such layer.
    """
    analysis = analyse(model, **options)
    if layer is None:
        words = ["iron-analyze", "spec", analysis.report.model.name, *analysis.flags, "--layer"]
        return GapList(analysis.report, shlex.join(words))
    target = choose_target(analysis, layer)
    operation, facts = target.operation, facts_of(target)
    is_kernel_work = operation.placement == "npu"
    return Spec(
        target,
        equations(operation, facts.calls),
        facts,
        nearest_kernels(target),
        traps_of(operation, analysis.report.device) if is_kernel_work else [],
        plan_for(target, layer.strip()),
        _siblings(target),
    )


def as_text(document: Spec | GapList, as_json: bool) -> str:
    if as_json:
        return json.dumps(document.to_dict(), allow_nan=False) + "\n"
    return document.to_markdown()


def _siblings(target: Target) -> list[str]:
    operation = target.operation
    kinds = (
        finding.kind
        for finding in target.report.operations
        if (finding.layer, finding.path) == (operation.layer, operation.path)
        and finding.status != "host"
    )
    return [f"{operation.layer}:{kind}" for kind in dict.fromkeys(kinds) if kind != operation.kind]
