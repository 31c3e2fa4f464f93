"""Runs every tower of a model: its prefill, and for one that generates a cached decode step."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from iron_analyze.errors import IronAnalyzeError
from iron_analyze.registry.operation import Phase
from iron_analyze.scan.result import DEFAULT_SEQ_LEN
from iron_analyze.scan.trace.attempts import NO_INPUT, Caller, Run
from iron_analyze.scan.trace.bounds import PastTheTableError
from iron_analyze.scan.trace.build import UnbuiltTower
from iron_analyze.scan.trace.calls import CallTracker
from iron_analyze.scan.trace.exceptions import WORK_LEFT_OUT
from iron_analyze.scan.trace.failure import TraceError
from iron_analyze.scan.trace.feeds import Context, modalities_of
from iron_analyze.scan.trace.generation import Stepper
from iron_analyze.scan.trace.placeholders import notes_on_merging, with_placeholders
from iron_analyze.scan.trace.reach import Reach
from iron_analyze.scan.trace.record import Pass, Trace, Untraced

__all__ = ["Pass", "Runner", "Trace", "Untraced"]

#: transformers' convention for running one tower, with its projector, on its own.
_TOWER_METHODS = {"vision": "get_image_features", "audio": "get_audio_features"}
#: Words in a module's path that say which tower it serves.
_PATH_WORDS = {"vision": r"vis(ion|ual)|image|img|video|vq", "audio": r"audio|speech|acoustic"}
_SIZE_FLAGS = {"vision": "--image-size", "audio": "--audio-seconds"}
_CONTEXT_NAMES = ("max_target_positions", "max_position_embeddings", "max_seq_len", "seq_length")
#: Positions that a model may keep for padding, without saying so.
_RESERVED_POSITIONS = 2


def context_length(model: PreTrainedModel) -> int | None:
    config = model.config.get_text_config(decoder=True)
    stated = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    return next((length for length in stated if isinstance(length, int) and length > 0), None)


class Runner:
    """Must be used while the tracker's recorder is active."""

    def __init__(self, model: PreTrainedModel, tracker: CallTracker, context: Context) -> None:
        self.model, self.context = model, context
        self.caller = Caller(model, tracker)
        self.stepper = Stepper(model, self.caller)
        self.reach = Reach(model)
        self.limit = context_length(model)
        seq_len = context.options.seq_len or min(DEFAULT_SEQ_LEN, self.limit or DEFAULT_SEQ_LEN)
        self.trace = Trace(model, seq_len)
        #: Why a modality could not be run.
        self.failures: dict[str, str] = {}

    def run(self) -> Trace:
        trace = self.trace
        fed, cause = self._whole_model()
        for modality, methods in self._tower_methods().items():
            if modality not in fed and self.reach.missed():
                self._tower(methods, modality)
        causes = self._remaining_towers()
        if not trace.passes:
            raise TraceError(cause)
        if not fed:
            trace.untraced.append(Untraced("", self.model, f"only its parts ran: {cause}"))
        if left_out := WORK_LEFT_OUT.get(self.model.config.model_type):
            trace.untraced.append(Untraced("", self.model, left_out))
        for path, module in self.reach.missed():
            trace.untraced.append(self._untraced(path, module, causes.get(module), cause))
        if idle := self.reach.idle():
            trace.notes.append(f"Not used with the assumed inputs: {', '.join(idle)}.")
        if "text" in fed and self.limit and trace.seq_len > self.limit:
            trace.notes.append(f"{trace.seq_len:,} tokens is past its context of {self.limit:,}.")
        trace.notes[:] = dict.fromkeys(trace.notes)
        return trace

    def _whole_model(self) -> tuple[list[str], str]:
        """The modalities with which `forward` ran, and why it did not run with more of them."""
        causes = []
        for modalities in self._combinations():
            try:
                self._main(modalities)
            except TraceError as error:
                causes.append(str(error))
                continue
            if causes:
                left = set(modalities_of(self.model.forward)) - set(modalities)
                self.failures |= dict.fromkeys(left, causes[0])
            return modalities, ""
        return [], causes[0] if causes else NO_INPUT

    def _combinations(self) -> Iterator[list[str]]:
        """A generator's towers are run apart, as its text would need their placeholder tokens."""
        every = modalities_of(self.model.forward)
        joint = [modality for modality in every if modality not in self._tower_methods()]
        options = [joint] if self.model.can_generate() and "text" in every else []
        options += [every, joint, *([modality] for modality in every)]
        required = set(modalities_of(self.model.forward, only_required=True))
        distinct = dict.fromkeys(tuple(option) for option in options if option)
        yield from (list(option) for option in distinct if required <= set(option))

    def _tower_methods(self) -> dict[str, list[Callable[..., Any]]]:
        """A head's method may only pass its arguments on, without naming them."""
        owners = dict.fromkeys([self.model, self.model.base_model])
        methods = {
            modality: [getattr(owner, name) for owner in owners if hasattr(owner, name)]
            for modality, name in _TOWER_METHODS.items()
        }
        return {modality: found for modality, found in methods.items() if found}

    def _main(self, modalities: list[str]) -> None:
        asked, length = self.context.options.seq_len, self.trace.seq_len
        try:
            self._generate(modalities)
        except TraceError as error:
            if "text" not in modalities:
                raise
            excess = error.excess if isinstance(error, PastTheTableError) else 0
            if asked and (excess or asked > (self.limit or asked)):
                longest = asked - excess if 0 < excess < asked else self.limit
                if longest and longest < asked:
                    raise IronAnalyzeError(
                        f"this model has positions for {longest:,} tokens, not {asked:,}",
                        f"Pass --seq-len {longest} or less.",
                    ) from error
            excess = excess or _RESERVED_POSITIONS * (length == self.limit and not asked)
            if not 0 < excess < length:
                raise
            self.trace.seq_len -= excess
            try:
                self._generate(modalities)
            except TraceError:
                self.trace.seq_len = length
                raise error from None

    def _generate(self, modalities: list[str]) -> None:
        model, trace, context = self.model, self.trace, self._sized()
        is_prompted = model.can_generate() and "input_ids" in self.stepper.parameters
        if is_prompted and len(modalities) > 1:
            context = with_placeholders(model, self.caller, modalities, context)

        def prefill_of(length: int, use_cache: bool = True) -> Run:
            sized = replace(context, seq_len=length)
            return self.caller.first_that_runs(model, modalities, sized, use_cache)

        if not model.can_generate():
            label = modalities[0] if len(modalities) == 1 else "head"
            self._keep(prefill_of(trace.seq_len, use_cache=False), label)
            return
        label = "text" if "text" in modalities else "head"
        label = "decoder" if model.config.is_encoder_decoder else label
        try:
            prefill = prefill_of(trace.seq_len)
        except TraceError as error:
            self._keep(prefill_of(trace.seq_len, use_cache=False), label)
            cause = f"it runs only without a cache: {error}"
            trace.untraced.append(Untraced("", model, cause, "decode", label))
            return
        self._keep(prefill, label)
        try:
            step: Run | None
            if self.stepper.cache_of(prefill):
                step = self.stepper.step(prefill, self._sized(), prefill_of)
            else:
                step = self._step_of_language_model()
        except TraceError as error:
            trace.untraced.append(Untraced("", model, str(error), "decode", label))
            return
        if step is None:
            trace.notes.append("Its forward pass takes no cache, so no decode step is listed.")
        else:
            self._keep(step, label, "decode")

    def _step_of_language_model(self) -> Run | None:
        """Some models only prepare the prompt, and leave generating to a whole model within."""
        inner = getattr(self.model, "language_model", None)
        if not (isinstance(inner, PreTrainedModel) and inner.can_generate()):
            return None
        stepper = Stepper(inner, self.caller)

        def prefill_of(length: int) -> Run:
            return self.caller.first_that_runs(inner, ["text"], self._sized(length), use_cache=True)

        return stepper.step(prefill_of(self.trace.seq_len), self._sized(), prefill_of)

    def _tower(self, methods: list[Callable[..., Any]], modality: str) -> None:
        for method in methods:
            try:
                run = self.caller.first_that_runs(method, [modality], self._sized())
                break
            except TraceError as error:
                self.failures[modality] = str(error)
        else:
            return
        self.failures.pop(modality, None)
        self._keep(run, f"{modality} projector")
        if self.model.can_generate():
            self.trace.notes += notes_on_merging(self.model)

    def _remaining_towers(self) -> dict[nn.Module, str]:
        """Runs each whole model that nothing reached on its own. Returns why some did not run."""
        causes: dict[nn.Module, str] = {}
        while untried := [
            (path, tower)
            for outer, module in self.reach.missed()
            for path, tower in _outermost_models(outer, module)
            if tower not in causes and tower is not self.model
        ]:
            path, tower = untried[0]
            causes[tower] = ""
            length = min(self.trace.seq_len, context_length(tower) or self.trace.seq_len)
            context = replace(self._sized(length), config=tower.config)
            try:
                run = self.caller.first_that_runs(tower, modalities_of(tower.forward), context)
                self._keep(run, path.rpartition(".")[2].replace("_", " "))
            except TraceError as error:
                causes[tower] = str(error)
        return causes

    def _untraced(self, path: str, module: nn.Module, own: str | None, whole: str) -> Untraced:
        served = [name for name, words in _PATH_WORDS.items() if re.search(words, path)]
        blamed = next((name for name in served or self.failures if name in self.failures), "")
        if isinstance(module, UnbuiltTower):
            return Untraced(path, module, module.cause)
        if own and own != NO_INPUT:
            return Untraced(path, module, own)
        if blamed:
            cause = f"its {blamed} input did not run: {self.failures[blamed]}"
            return Untraced(path, module, cause, label=f"{blamed} projector")
        cause = "its input comes from the model, which did not run" if whole else ""
        return Untraced(path, module, cause or "the assumed inputs do not reach it")

    def _sized(self, seq_len: int | None = None) -> Context:
        return replace(self.context, seq_len=seq_len or self.trace.seq_len)

    def _keep(self, run: Run, label: str, phase: Phase = "prefill") -> None:
        self.trace.passes.append(Pass(phase, label, run.nodes, run.sources))
        self.reach.add(run.nodes, run.called, run.skipped)
        for modality in run.feed.resized:
            self.trace.notes.append(
                f"Its {modality} input has a fixed size, so {_SIZE_FLAGS[modality]} does not "
                f"apply: {run.feed.parts[modality].description} was traced."
            )


def _outermost_models(path: str, module: nn.Module) -> Iterator[tuple[str, PreTrainedModel]]:
    if isinstance(module, PreTrainedModel):
        yield path, module
    else:
        for name, child in module.named_children():
            yield from _outermost_models(f"{path}.{name}", child)
