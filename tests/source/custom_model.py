"""A model in the style of custom Hub code. The tests read it as text and never import it."""

CONFIGURATION = """
from transformers import PretrainedConfig

class HeronConfig(PretrainedConfig):
    attribute_map = {"num_hidden_layers": "n_layer"}

    def __init__(self, n_layer=6, norm="rms", dense_layers=2, experts=4, cap=None, **kwargs):
        self.n_layer = n_layer
        self.norm = norm
        self.dense_layers = dense_layers
        self.experts = experts
        self.cap = cap
        super().__init__(**kwargs)
"""

MODELING = '''
import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedModel
from transformers.activations import ACT2FN

class Pebble(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.tiny = 1e-6

    def forward(self, x: torch.Tensor):
        """A norm with other names."""
        before = x.dtype
        x = x.to(torch.float32)  # for accuracy
        power = x.pow(2).mean(-1, keepdim=True)
        x = x * torch.rsqrt(power + self.tiny)
        return self.gain * x.to(before)

class FakeAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(8, 8)
        self.act = ACT2FN["silu"]

    def forward(self, x):
        return self.act(self.inner(x))

class Looker(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.cap = config.cap

    def forward(self, x):
        scores = x @ x.transpose(-1, -2)
        if self.cap is not None:
            scores = torch.tanh(scores / self.cap)
        if self.training:
            scores = torch.bernoulli(scores)
        return F.softmax(scores, -1) @ x

class Crowd(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.members = nn.ModuleList(FakeAttention() for _ in range(config.experts))

    def forward(self, x):
        weights, chosen = x.softmax(-1).topk(2)
        return sum(member(x) for member in self.members)

NORMS = {"rms": Pebble, "layer": nn.LayerNorm}

class Block(nn.Module):
    def __init__(self, config, index):
        super().__init__()
        self.norm = NORMS[config.norm](8)
        self.mixer = Looker(config)
        self.ffn = FakeAttention() if index < config.dense_layers else Crowd(config)

    def forward(self, x):
        return x + self.ffn(self.mixer(self.norm(x)))

class HeronForCausalLM(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.blocks = nn.ModuleList()
        for index in range(self.config.num_hidden_layers):
            self.blocks.append(Block(config, index))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
'''
