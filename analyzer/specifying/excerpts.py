"""Shows a function as a spec quotes it."""

import libcst as cst

from iron_analyze.lifting.credit import Credit
from iron_analyze.lifting.pruning import Judge, code_of, prune
from iron_analyze.specifying.facts import Excerpt


def excerpt(name: str, tree: cst.FunctionDef, judge: Judge, credit: Credit, line: int) -> Excerpt:
    code = code_of(prune(tree, judge).with_changes(decorators=(), lines_after_decorators=()))
    origin = (credit.file, line, credit.project, credit.licence, credit.copyright)
    return Excerpt(name, code.strip(), *origin)
