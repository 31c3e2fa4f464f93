"""Runs every tower of a model: its prefill, and for one that generates a cached decode step."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry.operation import Phase
from iron_analyze.scan.result import DEFAULT_SEQ_LEN
from iron_analyze.scan.trace.calls import CallTracker
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.feeds import Context, Feed, feeds, modalities_of, tokens
from iron_analyze.scan.trace.graph import Call, Node, Origin
from iron_analyze.scan.trace.reach import Reach
from iron_analyze.scan.trace.values import as_array, evaluate

#: transformers' convention for running one tower, with its projector, on its own.
_TOWER_METHODS = {"vision": "get_image_features", "audio": "get_audio_features"}
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems")
_CONTEXT_NAMES = ("max_target_positions", "max_position_embeddings", "max_seq_len", "seq_length")
#: Larger indices are tables of relative positions, which models clip to their range.
_LARGEST_CHECKED_INDEX = 1 << 20


@dataclass(frozen=True)
class Pass:
    """One call of the model or of a tower. `label` names the work outside any nested tower."""

    phase: Phase
    label: str
    inputs: str
    nodes: list[Node]


@dataclass(frozen=True)
class Untraced:
    """A part of the model of which nothing is known, and why."""

    path: str
    module: nn.Module
    cause: str
    phase: Phase = "prefill"


@dataclass
class Trace:
    model: PreTrainedModel
    seq_len: int
    passes: list[Pass] = field(default_factory=list)
    untraced: list[Untraced] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _PastTheTableError(TraceError):
    """A position has no row in a learnt table."""

    def __init__(self, excess: int) -> None:
        super().__init__(f"an index is {excess} past the end of an embedding table")
        self.excess = excess


def context_length(model: PreTrainedModel) -> int | None:
    config = model.config.get_text_config(decoder=True)
    stated = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    return next((length for length in stated if isinstance(length, int) and length > 0), None)


class Runner:
    """Must be used while the tracker's recorder is active."""

    def __init__(self, model: PreTrainedModel, tracker: CallTracker, context: Context) -> None:
        self.model, self.tracker, self.context = model, tracker, context
        self.reach = Reach(model)
        self.limit = context_length(model)
        seq_len = context.options.seq_len or min(DEFAULT_SEQ_LEN, self.limit or DEFAULT_SEQ_LEN)
        self.trace = Trace(model, seq_len)

    def run(self) -> Trace:
        model, trace = self.model, self.trace
        failures: list[str] = []
        fed: Collection[str] = ()
        for modalities in self._main_modalities():
            try:
                self._main(modalities)
                fed = modalities
                break
            except TraceError as error:
                failures.append(str(error))
        for modality, method in self._tower_methods().items():
            if modality not in fed:
                try:
                    self._prefill(method, [modality], f"{modality} projector")
                except TraceError as error:
                    failures.append(str(error))
        self._remaining_towers(failures)
        if not trace.passes:
            raise TraceError(failures[0] if failures else "it takes no input that can be made up")
        if not fed:
            cause = f"only its parts could be run: {failures[0]}"
            trace.untraced.append(Untraced("", model, cause))
        if "text" in fed and self.limit and trace.seq_len > self.limit:
            trace.notes.append(f"{trace.seq_len:,} tokens is past its context of {self.limit:,}.")
        if model.can_generate() and fed and not self._has_decode() and not trace.untraced:
            trace.notes.append("It keeps no cache between steps, so each step is a prefill.")
        return trace

    def _has_decode(self) -> bool:
        return any(done.phase == "decode" for done in self.trace.passes)

    def _tower_methods(self) -> dict[str, Callable[..., Any]]:
        return {
            modality: getattr(owner, name)
            for modality, name in _TOWER_METHODS.items()
            for owner in (self.model.base_model, self.model)
            if hasattr(owner, name)
        }

    def _main_modalities(self) -> Iterator[list[str]]:
        """A generator's towers are run apart, as its text would need their placeholder tokens."""
        modalities = modalities_of(self.model.forward)
        if not (self.model.can_generate() and "text" in modalities and self._tower_methods()):
            yield modalities
            if "text" not in modalities or len(modalities) == 1:
                return
        yield ["text"]

    def _main(self, modalities: list[str]) -> None:
        asked = self.context.options.seq_len
        try:
            self._generate(modalities)
        except TraceError as error:
            excess = error.excess if isinstance(error, _PastTheTableError) else 0
            if asked and "text" in modalities and (excess or asked > (self.limit or asked)):
                longest = asked - excess if 0 < excess < asked else self.limit
                if longest and longest < asked:
                    raise IronAnalyzeError(
                        f"this model has positions for {longest:,} tokens, not {asked:,}",
                        f"Pass --seq-len {longest} or less.",
                    ) from error
            if not 0 < excess < self.trace.seq_len:
                raise
            # Some models keep their first positions for padding.
            self.trace.seq_len -= excess
            self._generate(modalities)

    def _generate(self, modalities: list[str]) -> None:
        model = self.model
        label = modalities[0] if len(modalities) == 1 else "head"
        if model.can_generate():
            label = "decoder" if model.config.is_encoder_decoder else "text"
        encoded: list[Any] = []
        if model.can_generate() and model.config.is_encoder_decoder:
            model.get_encoder().register_forward_hook(lambda *call: encoded.append(call[-1]))
        feed, output = self._prefill(model, modalities, label)
        if not model.can_generate() or (step := self._next_step(output, encoded)) is None:
            return
        try:
            try:
                nodes, _ = self._call(model, step)
            except TraceError:
                # With the context full, the last step that exists follows one token fewer.
                shorter = self._context(max(self.trace.seq_len - 1, 1))
                _, _, output = self._first_that_runs(model, modalities, shorter)
                nodes, _ = self._call(model, self._next_step(output, encoded) or step)
            self._keep(Pass("decode", label, feed.description, nodes))
        except TraceError as error:
            self.trace.untraced.append(Untraced("", model, str(error), "decode"))

    def _next_step(self, output: Any, encoded: list[Any]) -> dict[str, Any] | None:
        parameters = inspect.signature(self.model.forward).parameters
        fields = output if isinstance(output, Mapping) else {}
        name = next((n for n in _CACHE_NAMES if n in parameters and n in fields), None)
        if name is None:
            return None
        token = tokens(self.context, 1)
        if encoded:
            return {"decoder_input_ids": token, "encoder_outputs": encoded[-1], name: fields[name]}
        return {"input_ids": token, name: fields[name]}

    def _remaining_towers(self, failures: list[str]) -> None:
        """Runs each whole model that nothing reached on its own, and records whatever is left."""
        causes: dict[nn.Module, str] = {}
        while untried := [
            (path, tower)
            for path, module in self.reach.missed()
            for tower in _outermost_models(module)
            if tower not in causes and tower is not self.model
        ]:
            path, tower = untried[0]
            causes[tower] = ""
            try:
                context = replace(self._context(), config=tower.config)
                self._prefill(tower, modalities_of(tower.forward), path.rpartition(".")[2], context)
            except TraceError as error:
                causes[tower] = str(error)
        for path, module in self.reach.missed():
            cause = getattr(module, "cause", None) or causes.get(module) or next(iter(failures), "")
            cause = cause or "the assumed inputs do not reach it"
            self.trace.untraced.append(Untraced(path, module, cause))

    def _context(self, seq_len: int | None = None) -> Context:
        return replace(self.context, seq_len=seq_len or self.trace.seq_len)

    def _prefill(
        self, target: Any, modalities: list[str], label: str, context: Context | None = None
    ) -> tuple[Feed, Any]:
        feed, nodes, output = self._first_that_runs(target, modalities, context or self._context())
        self._keep(Pass("prefill", label, feed.description, nodes))
        return feed, output

    def _first_that_runs(
        self, target: Any, modalities: list[str], context: Context
    ) -> tuple[Feed, list[Node], Any]:
        errors = []
        for feed in feeds(getattr(target, "forward", target), modalities, context):
            try:
                return feed, *self._call(target, feed.arguments)
            except TraceError as error:
                errors.append(error)
        raise errors[0] if errors else TraceError("it takes no input that can be made up")

    def _call(self, target: Any, arguments: Mapping[str, Any]) -> tuple[list[Node], Any]:
        parameters = inspect.signature(getattr(target, "forward", target)).parameters
        generates = target is self.model and self.model.can_generate()
        # As in `generate`, only the last position's logits are computed.
        settings = {"use_cache": generates, "logits_to_keep": 1, "return_dict": True}
        settings = {name: value for name, value in settings.items() if name in parameters}
        recorder = self.tracker.recorder
        recorder.nodes = []
        recorder.call = Call(self.model, "", None)
        self.tracker.start()
        try:
            output = target(**arguments, **settings)
        except Exception as error:
            raise TraceError(cause_of(error)) from error
        nodes, recorder.nodes = recorder.nodes, []
        _check_tables(nodes)
        return nodes, output

    def _keep(self, done: Pass) -> None:
        self.trace.passes.append(done)
        self.reach.add(done.nodes, self.tracker.called, self.tracker.repeats.skipped)


def _outermost_models(module: nn.Module) -> Iterator[PreTrainedModel]:
    if isinstance(module, PreTrainedModel):
        yield module
    else:
        for child in module.children():
            yield from _outermost_models(child)


def _check_tables(nodes: list[Node]) -> None:
    """A real run fails on an index past a table; one without values would not notice."""
    errors = []
    for node in nodes:
        if node.name == "embedding" and node.inputs[1].origin == Origin.KNOWN:
            table, index = node.inputs
            if not 0 < index.value.layout.size <= _LARGEST_CHECKED_INDEX:
                continue
            try:
                excess = int(as_array(evaluate(index)).max()) + 1 - table.shape[0]
            except (IndexError, RuntimeError) as error:
                errors.append(error)
                continue
            if excess > 0:
                raise _PastTheTableError(excess)
    if errors:
        raise TraceError(cause_of(errors[0]))
