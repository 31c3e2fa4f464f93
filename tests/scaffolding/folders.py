"""Works on generated folders inside this process, which spares each test an import of torch."""

import importlib
import json
import sys
from contextlib import contextmanager

from iron_analyze.emulator.session import emulate
from iron_analyze.scaffolding.tiled.files import MARKER
from tests.scaffolding.bodies import HELPERS

_MODULES = ("op", "design", "reference", "test", "layout")


@contextmanager
def imported(folder, name="test", device="npu2"):
    def forget():
        for module in _MODULES:
            sys.modules.pop(module, None)

    forget()
    sys.path.insert(0, str(folder))
    try:
        with emulate(device):
            yield importlib.import_module(name)
    finally:
        sys.path.remove(str(folder))
        forget()


def write_body(folder, bodies):
    kernel = folder / "kernel.cc"
    text = kernel.read_text().replace("namespace {", f"{HELPERS}\nnamespace {{", 1)
    for body in [bodies] if isinstance(bodies, str) else bodies:
        text = text.replace(f"// {MARKER}", body, 1)
    assert MARKER not in text
    kernel.write_text(text)


def save_config(folder, model_type, **settings):
    """A model of a real type, small enough to trace and emulate at once."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "vocab_size": 256}
    path = folder / "config.json"
    path.write_text(json.dumps({"model_type": model_type, **sizes, **settings}))
    return path
