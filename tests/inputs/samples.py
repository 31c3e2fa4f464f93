"""Small configs and a helper that the tests of this folder share."""

import pytest

from iron_analyze.errors import IronAnalyzeError

LLAMA = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2}
CUSTOM = {
    "model_type": "heron",
    "auto_map": {
        "AutoConfig": "configuration_heron.HeronConfig",
        "AutoModelForCausalLM": "modeling_heron.HeronForCausalLM",
    },
}


def refusal(function, *args):
    """The text of the error that a call raises, which must be one line and have a hint."""
    with pytest.raises(IronAnalyzeError) as caught:
        function(*args)
    assert "\n" not in caught.value.message
    assert caught.value.hint
    return str(caught.value)
