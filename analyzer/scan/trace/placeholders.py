"""The placeholder tokens that stand for an image or a sound in a prompt.

Most models can run a tower on its own. The others run it inside `forward`, and fail when the
prompt does not have a placeholder for each vector that the tower yields.
"""

import inspect
import linecache
from dataclasses import replace

from transformers import PreTrainedModel

from iron_analyze.scan.trace.attempts import Caller
from iron_analyze.scan.trace.failure import TraceError
from iron_analyze.scan.trace.feeds import Context
from iron_analyze.scan.trace.graph import Node

#: A single one is taken for the old form of prompt, which the model expands by itself.
_FIRST_GUESS = 2


def with_placeholders(
    model: PreTrainedModel, caller: Caller, modalities: list[str], context: Context
) -> Context:
    """Runs each tower until it fails to merge with the text, and reads how much it yielded."""
    width = getattr(model.config.get_text_config(), "hidden_size", None)
    counts = {}
    for modality in modalities[1:]:
        probe = replace(context, placeholders={modality: _FIRST_GUESS})
        try:
            caller.first_that_runs(model, ["text", modality], probe)
            counts[modality] = _FIRST_GUESS
        except TraceError as error:
            counts[modality] = _last_rows(error.nodes, width) // context.batch
    return replace(context, placeholders=counts)


def notes_on_merging(model: PreTrainedModel) -> list[str]:
    """What is left out when the towers are run apart, and the prompt has no placeholders."""
    notes = [
        "Each tower was traced on its own: merging its output into the text is not listed, "
        "and its tokens count among the text's."
    ]
    # transformers' name for the spans of a prompt that a causal mask leaves open.
    if any(
        "block_sequence_ids" in line for line in linecache.getlines(inspect.getfile(type(model)))
    ):
        notes.append(
            "Attention was checked for a prompt of text. An image's tokens may also see those "
            "that follow them, which needs a kernel that takes a mask."
        )
    return notes


def _last_rows(nodes: list[Node], width: int | None) -> int:
    products = (node for node in reversed(nodes) if node.name in ("mm", "addmm", "bmm"))
    layouts = (node.output.layout for node in products)
    return next((found.size // found.shape[-1] for found in layouts if found.shape[-1] == width), 0)
