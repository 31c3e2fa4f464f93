"""Calls a model or one of its towers, with each plausible input until one runs."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from iron_analyze.scan.trace.bounds import check_indices
from iron_analyze.scan.trace.calls import CallTracker
from iron_analyze.scan.trace.failure import TraceError, cause_of
from iron_analyze.scan.trace.feeds import Context, Feed, feeds
from iron_analyze.scan.trace.graph import Call, Node, Value
from iron_analyze.scan.trace.tensor import TracedTensor

NO_INPUT = "it takes no input that can be made up"


@dataclass(frozen=True)
class Run:
    """One call that succeeded."""

    feed: Feed
    sources: Mapping[Value, str]
    nodes: list[Node]
    output: Any
    cache: Any
    called: Collection[nn.Module]
    skipped: Collection[nn.Module]


def forward_of(target: Any) -> Any:
    return getattr(target, "forward", target)


class Caller:
    def __init__(self, model: nn.Module, tracker: CallTracker) -> None:
        self.model, self.tracker = model, tracker
        #: How many modules the last call ran.
        self.reached = 0

    def first_that_runs(
        self, target: Any, modalities: list[str], context: Context, use_cache: bool = False
    ) -> Run:
        """If none runs, raises the error of the input that got furthest."""
        furthest, reached = TraceError(NO_INPUT), -1
        for feed in feeds(forward_of(target), modalities, context):
            try:
                return self.call(target, feed, use_cache)
            except TraceError as error:
                if self.reached > reached:
                    furthest, reached = error, self.reached
        raise furthest

    def call(self, target: Any, feed: Feed, use_cache: bool, **more: Any) -> Run:
        parameters = inspect.signature(forward_of(target)).parameters
        # As in `generate`, only the last position's logits are computed.
        settings = {"use_cache": use_cache, "logits_to_keep": 1, "return_dict": True}
        settings = {name: value for name, value in settings.items() if name in parameters}
        sources = {
            item.use.value: part.others.get(name, part.description)
            for part in feed.parts.values()
            for name, item in part.arguments.items()
            if isinstance(item, TracedTensor)
        }
        recorder = self.tracker.recorder
        recorder.nodes = []
        recorder.call = Call(self.model, "", None)
        tracker = self.tracker
        try:
            output = target(**{**settings, **feed.arguments, **more})
            nodes = without_idle_draws(recorder.nodes)
            check_indices(nodes)
            skipped = tracker.repeats.skipped
            return Run(feed, sources, nodes, output, tracker.cache, tracker.called, skipped)
        except TraceError:
            raise
        except Exception as error:
            failure = TraceError(cause_of(error))
            failure.nodes = recorder.nodes
            raise failure from error
        finally:
            recorder.nodes, self.reached = [], len(tracker.called)
            # A view holds its base from C++, where the collector cannot see a cycle through it.
            tracker.forget()


def without_idle_draws(nodes: list[Node]) -> list[Node]:
    """LayerDrop draws even outside training, and BigBird starts weights that it then replaces."""
    return [node for node in nodes if node.name not in ("rand", "uniform") or node.output.users]
