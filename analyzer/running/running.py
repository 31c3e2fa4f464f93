"""`run` and `convert`: the library functions that execute a model on operators."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import PreTrainedModel

from iron_analyze.checking import Folders, ModelLike, as_list, kernels, source_of
from iron_analyze.emulator.errors import EmulatorError
from iron_analyze.emulator.launches import record_launches
from iron_analyze.emulator.testing.runner import choose_device
from iron_analyze.errors import IronAnalyzeError
from iron_analyze.inputs.model_source import ModelSource
from iron_analyze.registry.loading import left_out
from iron_analyze.running import feeding, tasks
from iron_analyze.running.conversion import Conversion
from iron_analyze.running.divergence import find_divergence
from iron_analyze.running.execution import CHECK_INSTEAD, Tally
from iron_analyze.running.loading import load, refuse_if_recurrent
from iron_analyze.running.random_inputs import random_feed
from iron_analyze.running.random_weights import damp_until_steady, with_random_weights
from iron_analyze.running.result import Executed, Run
from iron_analyze.running.shrinking import shrunken
from iron_analyze.scan.result import ScanOptions
from iron_analyze.scan.scanning import scan
from iron_analyze.scan.trace.choice import choose
from iron_analyze.scan.trace.failure import cause_of
from iron_analyze.scan.trace.tracing import quiet

MAX_TOKENS = 8192


def convert(
    model: "ModelLike | PreTrainedModel",
    *,
    device: str | None = None,
    hardware: bool = False,
    operators: Folders = None,
    trust_remote_code: bool = False,
) -> PreTrainedModel:
    """A model that is called, and that generates, as transformers' does, but runs on operators.

    Args:
        model: A loaded model, which is left as it is, or a Hub id or folder to load one from.
        device: "npu1" or "npu2"; by default npu2, or the attached NPU on hardware.
        hardware: Run through an installed mlir-aie, and not on the emulator.
        operators: Operator folders, or folders of them, to prefer to the bundled ones.
        trust_remote_code: Run the model's own code where transformers does not ship the type.

    Raises:
        IronAnalyzeError: The model or an option cannot be used.
    """
    notes: list[str] = []
    with _as_expected_failures(), quiet():
        device = _device(device, hardware, operators)
        if not isinstance(model, PreTrainedModel):
            source = _traceable(model, trust_remote_code)
            model, notes = load(source, _parameters(source, trust_remote_code))
        notes += left_out(as_list(operators), device)
        converted = Conversion(model, device, hardware, as_list(operators)).model
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return converted


def run(
    model: ModelLike,
    *,
    prompt: str | None = None,
    input: str | os.PathLike[str] | None = None,
    max_tokens: int = 16,
    random_weights: bool = False,
    seed: int = 0,
    device: str | None = None,
    hardware: bool = False,
    operators: Folders = None,
    trust_remote_code: bool = False,
    on_text: Callable[[str], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Runs a model on operators, and compares it with transformers in float32.

    Args:
        prompt: The text to continue, answer or encode.
        input: An image or a sound file, for a model that takes one.
        max_tokens: The most tokens to generate.
        random_weights: Run a shrunken copy on random inputs, with no download.
        seed: For sampling, and for random weights and inputs.
        on_text: Is given the text, piece by piece as it is generated.
        on_progress: Is given the operations done and the operations in all, for each pass.

    The other arguments are those of `convert`.
    """
    if type(max_tokens) is not int or not 0 < max_tokens <= MAX_TOKENS:
        hint = f"give --max-tokens a whole number from 1 to {MAX_TOKENS:,}"
        raise IronAnalyzeError(f"max_tokens cannot be {max_tokens!r}", hint)
    if type(seed) is not int or abs(seed) >= 2**63:
        raise IronAnalyzeError(f"seed cannot be {seed!r}", "give --seed a small whole number")
    if random_weights and (prompt is not None or input is not None):
        raise IronAnalyzeError(
            "--random-weights makes up its own input", "leave out --prompt and --input"
        )
    with _as_expected_failures(), quiet(), torch.no_grad(), torch.random.fork_rng():
        device = _device(device, hardware, operators)
        source = _traceable(model, trust_remote_code)
        notes: list[str] = []
        if random_weights:
            original = with_random_weights(shrunken(source), seed)
            # A model may rebuild its own layers when it is called, as BigBird does.
            stand_in = copy.deepcopy(original, {id(each): each for each in original.parameters()})
            feed = random_feed(stand_in, source, seed)
            with _as_failures_of_the_input(random_weights):
                damp_until_steady(stand_in, feed)
        else:
            parameters = _parameters(source, trust_remote_code)
            file = None if input is None else Path(input)
            feeding.refuse_wrong_inputs(choose(source).model_class, prompt, file)
            original, notes = load(source, parameters)
            feed = feeding.real_feed(source, original.main_input_name, prompt, file)
        notes += [*feed.notes, *left_out(as_list(operators), device)]
        room = None if random_weights else feeding.room_to_generate(original, feed)
        most = min(max_tokens, room or max_tokens)
        conversion = Conversion(original, device, hardware, as_list(operators))
        # A layer with random weights may count for too little to move the logits.
        tally = Tally(errors=[] if random_weights else None, on_progress=on_progress)
        conversion.tally = tally
        torch.manual_seed(seed)
        with record_launches() as launches, _as_failures_of_the_input(random_weights):
            outcome = _perform(conversion.model, original, feed, most, on_text)
        if original.can_generate() and len(outcome.found) == most < max_tokens:
            notes.append("The text ends where the model's context is full.")
        used = {place.kernel for place in tally.calls}
        notes += [f"{folder} ran no operation." for folder in conversion.catalogue.unused(used)]
        cosine = tasks.least_cosine(outcome.found, outcome.wanted)
        return Run(
            model=source.name,
            device=device,
            evidence="hardware" if hardware else "emulated",
            random_weights=random_weights,
            parameters=original.num_parameters(),
            text=outcome.text,
            embedding=outcome.embedding,
            steps=len(outcome.found),
            cosine=cosine,
            top1_agreement=float(_same_best(outcome).float().mean()),
            npu_flops_share=tally.npu_flops_share,
            launches=None if hardware else len(launches),
            modelled_s=None if hardware else sum(each.modelled.seconds for each in launches),
            operations=tuple(
                Executed(**vars(place), calls=calls, flops=tally.flops[place])
                for place, calls in tally.calls.items()
            ),
            divergence=find_divergence(conversion, original, outcome, cosine),
            notes=tuple(notes),
        )


@contextmanager
def _as_expected_failures() -> Iterator[None]:
    try:
        yield
    except EmulatorError as error:
        raise IronAnalyzeError(error.message, error.hint) from error


def _device(requested: str | None, hardware: bool, operators: Folders) -> str:
    kernels(operators=operators)
    return choose_device(requested, hardware)


def _traceable(model: ModelLike, trust_remote_code: bool) -> ModelSource:
    source = source_of(model)
    if source.custom_code and not trust_remote_code:
        raise IronAnalyzeError(
            f"{source.name} needs its own code", "read that code, then pass --trust-remote-code"
        )
    return source


def _parameters(source: ModelSource, trust_remote_code: bool) -> int:
    found = scan(source, ScanOptions(trust_remote_code=trust_remote_code))
    if found.parameters is None:
        raise IronAnalyzeError(f"{source.name} cannot be traced: {found.failure}", found.notes[-1])
    refuse_if_recurrent(found)
    return found.parameters


def _perform(
    model: PreTrainedModel,
    original: PreTrainedModel,
    feed: feeding.Feed,
    max_tokens: int,
    on_text: Callable[[str], None] | None,
) -> tasks.Outcome:
    # A draft model takes another model's states, and cannot generate alone.
    if model.can_generate() and "inputs_embeds" not in feed.inputs:
        return tasks.generate(model, original, feed, max_tokens, on_text)
    outcome = tasks.call(model, original, feed)
    if on_text:
        on_text(outcome.text)
    return outcome


@contextmanager
def _as_failures_of_the_input(is_random: bool) -> Iterator[None]:
    try:
        yield
    except EmulatorError:
        raise
    except (LookupError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        if is_random:
            what = "the shrunken copy failed on random inputs"
            hint = CHECK_INSTEAD
        else:
            what = "the model failed on this input"
            hint = "try an input of another length, or fewer --max-tokens"
        raise IronAnalyzeError(f"{what}: {cause_of(error)}", hint) from error


def _same_best(outcome: tasks.Outcome) -> torch.Tensor:
    return outcome.found.argmax(1) == outcome.wanted.argmax(1)
