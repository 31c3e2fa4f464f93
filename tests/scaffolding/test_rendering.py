"""Whatever a config calls things, the text stays text."""

import ast
import random
import re
import tomllib

from iron_analyze.scaffolding import rendering

PIECES = [*"\"'\\/*?#\n\r\0\x1b\u2028\ud800é名 .aZ9", '"""', "*/", "../", "{{", "class", "con"]


def awkward_texts():
    rng = random.Random(0)
    return ["", *PIECES, *("".join(rng.choices(PIECES, k=rng.randint(2, 90))) for _ in range(500))]


def test_comments_and_docstrings_cannot_be_left():
    for text in awkward_texts():
        assert all(line.startswith("// ") for line in rendering.wrap(text, "// ").splitlines())
        assert not re.search(r"\*/|/\*|\\|\?\?/", rendering.comment(text))
        (function,) = ast.parse(f"def f():\n    {rendering.docstring(text, 4)}").body
        assert [type(statement.value) for statement in function.body] == [ast.Constant]


def test_literals_read_back():
    for text in awkward_texts():
        value = {text: [text, (1.5,), None]}
        assert ast.literal_eval(rendering.python_literal(value)) == value
        printable = "".join(char if char.isprintable() else " " for char in text)
        document = tomllib.loads(f"x = {rendering.toml_literal({text: [text, True]})}")
        assert document == {"x": {printable: [printable, True]}}


def test_names_are_one_step_of_a_path_and_usable_in_code():
    for text in awkward_texts():
        name = rendering.identifier(text)
        assert re.fullmatch(r"[a-z][a-z0-9_]{0,62}", name)
        ast.parse(f"{name} = {rendering.class_name(text)} = 1")
    assert rendering.identifier("Gemma2RMSNorm") == "gemma2_rms_norm"
