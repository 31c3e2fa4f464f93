"""Runs generated references and their tests in this process."""

import functools
import textwrap

from iron_analyze.checking import analyse
from iron_analyze.lifting import lift
from iron_analyze.specifying.target import choose_target

TOY_CONFIG = {
    "model_type": "toy",
    "vocab_size": 100,
    "architectures": ["ToyModel"],
    "auto_map": {"AutoConfig": "toy.ToyConfig", "AutoModel": "toy.ToyModel"},
}
_TOY = """
import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

class ToyConfig(PreTrainedConfig):
    model_type = "toy"

{layers}

class ToyModel(PreTrainedModel):
    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(100, 64)
        self.layers = nn.Sequential({instances})
        self.post_init()

    def forward(self, input_ids):
        return self.layers(self.embed(input_ids))
"""
_LAYER = """
class {name}(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(64))
        self.other = nn.Linear(64, 64)
        self.cap, self.capped = 3.0, getattr(config, "capped", False)

    def forward(self, x):
{body}
"""


def toy_code(**bodies):
    """A custom model with a layer of each name, whose `forward` has that body."""
    layers = [
        _LAYER.format(name=name, body=textwrap.indent(textwrap.dedent(body), " " * 8))
        for name, body in bodies.items()
    ]
    return _TOY.format(layers="".join(layers), instances=", ".join(f"{n}(config)" for n in bodies))


@functools.cache
def _analysis(model, options):
    return analyse(model, registries="iron", cache=False, **dict(options))


def lifted(model, layer, **options):
    return lift(choose_target(_analysis(model, tuple(options.items())), layer))


def reference_of(text):
    scope = {}
    exec(text, scope)
    return scope["reference"]


def run_test(result, reference=None):
    scope = {"__name__": "test", "reference": reference or reference_of(result.reference)}
    exec("\n".join([*result.test_imports, result.test]), scope)
    scope["test_reference_matches_transformers"]()
