import itertools
import random
import textwrap
from types import SimpleNamespace

import libcst as cst
import pytest

from iron_analyze.lifting.pruning import code_of, prune
from iron_analyze.lifting.settings import Settings


def pruned(source, **known):
    settings = Settings(known, {}, {"x", "flag", "layer", "n"})
    return code_of(prune(cst.parse_statement(source), settings))


def test_layout_and_comments_of_live_code_are_kept():
    source = textwrap.dedent('''\
        def f(layer, x):
            """Goes."""
            if layer.off:
                x = 0  # goes
            elif x > 1:
                x = (x  +  1)  # stays
            elif layer.on:
                x = 2 if layer.off else 3
            else:
                x = 4
            return x
    ''')
    assert pruned(source, layer=SimpleNamespace(on=True, off=False)) == textwrap.dedent("""\
        def f(layer, x):
            if x > 1:
                x = (x  +  1)  # stays
            else:
                x = 3
            return x
    """)


def random_block(generator, depth):
    conditions = ["flag", "not flag", "layer.on", "x > 2", "layer.on and x > 0", "flag or x < 3"]
    lines = []
    for _ in range(generator.randint(1, 3)):
        choice = generator.random() * (1 if depth else 0.5)
        if choice < 0.5:
            simple = ["x += 1", "x = x * 2 if flag else x - 3", "flag = not flag", "flag = x > 4"]
            lines.append(generator.choice([*simple, *simple, "flag = layer.on", "return x"]))
            continue
        heads = [f"if {generator.choice(conditions)}:", f"elif {generator.choice(conditions)}:"]
        heads = generator.choice([heads[:1], heads, [*heads, "else:"], ["for n in range(2):"]])
        for head in heads:
            lines += [head, textwrap.indent(random_block(generator, depth - 1), "    ")]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(40))
def test_pruning_never_changes_a_result(seed):
    body = textwrap.indent(random_block(random.Random(seed), 2) + "\nreturn x", "    ")
    source = f"def f(layer, flag, x):\n{body}\n"
    for on, flag in itertools.product([False, True], repeat=2):
        layer, before, after = SimpleNamespace(on=on), {}, {}
        exec(source, before)
        exec(pruned(source, layer=layer, flag=flag), after)
        for x in range(-1, 7):
            assert after["f"](layer, flag, x) == before["f"](layer, flag, x)
