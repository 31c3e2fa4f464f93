"""Counts the placeholder tokens that a prompt needs for an image or a sound.

Most models can run a tower on its own. The others run it inside `forward`, and fail when the
prompt does not have a placeholder for each vector that the tower yields.
"""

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


def _last_rows(nodes: list[Node], width: int | None) -> int:
    products = (node for node in reversed(nodes) if node.name in ("mm", "addmm", "bmm"))
    layouts = (node.output.layout for node in products)
    return next((found.size // found.shape[-1] for found in layouts if found.shape[-1] == width), 0)
