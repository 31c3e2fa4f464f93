"""Turns the trace of a model into a scan: its distinct operations, each with a count."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry import Operation
from iron_analyze.scan.footprint import activation_bytes, state_bytes
from iron_analyze.scan.recognise.group import Group, describe, size_in_bytes
from iron_analyze.scan.recognise.grouping import group_calls
from iron_analyze.scan.result import Scan, ScanOptions, Tower
from iron_analyze.scan.storage import Storage, wildcard
from iron_analyze.scan.towers import TowerNames, inputs_by_tower
from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.record import Pass, Trace, Untraced
from iron_analyze.scan.trace.tracing import trace_model


def scan_by_tracing(source: ModelSource, options: ScanOptions, skip_repeats: bool = True) -> Scan:
    """Raises `TraceError` if no part of the model can be traced."""
    trace = trace_model(source, options, skip_repeats)
    model = trace.model
    storage, names = Storage(model, source.config), TowerNames(model)
    try:
        grouped = [(done, group_calls(done.nodes)) for done in trace.passes]
    except Exception as error:
        # Values are worked out late, so a fault in the model's own tables surfaces only here.
        raise TraceError(f"its trace could not be interpreted: {cause_of(error)}") from error
    operations: list[Operation] = []
    towers: dict[str, str] = {}
    for done, groups in grouped:
        operations += _operations(done, groups, names, storage)
        for tower, inputs in inputs_by_tower(done, names).items():
            towers.setdefault(tower, inputs)
    for part in trace.untraced:
        operations.append(_unknown(part, trace, names))
        towers.setdefault(operations[-1].tower, "not traced")
    used = {operation.tower for operation in operations}
    weight_bytes, notes = storage.summarise(group for _, groups in grouped for group in groups)
    if any(isinstance(module, UnbuiltTower) for module in model.modules()):
        notes.append("Parameters and bytes leave out the tower that could not be built.")
    return Scan(
        method="trace",
        model_type=source.config.get("model_type") or model.config.model_type,
        architecture=type(model).__name__,
        seq_len=trace.seq_len,
        batch=options.batch,
        operations=_merge(operations),
        parameters=sum(weight.numel() for weight in model.parameters()),
        weight_bytes=weight_bytes,
        state_bytes=state_bytes(trace.passes),
        activation_bytes=max(activation_bytes(groups) for _, groups in grouped),
        quantization=storage.quantization.describe() if storage.quantization else None,
        towers=tuple(Tower(name, inputs) for name, inputs in towers.items() if name in used),
        notes=(*trace.notes, *notes),
    )


def _operations(
    done: Pass, groups: list[Group], names: TowerNames, storage: Storage
) -> Iterator[Operation]:
    label = names.outside(done)
    for group in groups:
        assert group.call is not None
        operation = operation_of(group)
        paths = group.call.paths()
        place = {
            "phase": done.phase,
            "tower": names.of_call(group.call) or label,
            "layer": type(group.call.module).__name__,
            "path": wildcard(group.call.path),
        }
        if storage.quantization is not None:
            for path in paths:
                yield from (replace(step, **place) for step in storage.unpacking(group, path))  # type: ignore[arg-type]
        yield replace(operation, count=len(paths), **place)  # type: ignore[arg-type]


def operation_of(group: Group) -> Operation:
    if group.kind == "identity":
        return Operation("identity", placement="host", remark="changes no value")
    moved = group.bytes
    if moved is None:
        moved = sum(map(size_in_bytes, [*group.inputs, *group.outputs]))
    return Operation(
        group.kind,
        group.attributes,
        tuple(map(describe, group.inputs)),
        tuple(map(describe, group.outputs)),
        group.flops,
        moved,
        placement=group.placement,
        remark=group.remark,
    )


def _unknown(part: Untraced, trace: Trace, names: TowerNames) -> Operation:
    tower = None if part.module is trace.model else names.of_module(part.path, part.module)
    unbuilt = part.module if isinstance(part.module, UnbuiltTower) else None
    return Operation(
        "untraced",
        phase=part.phase,
        tower=tower or part.label or "other parts",
        layer=unbuilt.class_name if unbuilt else type(part.module).__name__,
        path=wildcard(part.path),
        placement="unknown",
        remark=f"not traced: {part.cause}",
    )


def _merge(operations: Iterable[Operation]) -> tuple[Operation, ...]:
    first: dict[str, Operation] = {}
    counts: Counter[str] = Counter()
    for operation in operations:
        key = json.dumps(vars(operation) | {"count": 0}, default=vars)
        first.setdefault(key, operation)
        counts[key] += operation.count
    return tuple(replace(operation, count=counts[key]) for key, operation in first.items())
