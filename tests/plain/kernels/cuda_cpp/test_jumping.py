import ast
import sys

import pytest

from torchport.kernels.cuda_cpp.jumping import divert

FUNCTION = """
def function(x):
    done = []
    for _ in range(2):
        if ask():
            done.append(
                "skipped"
            )
        else:
            {}
    return done
"""
STATEMENTS = [
    "done.append(x)",
    "done.append(\n x\n)",
    "done = (\n done + [x]\n)",
    "return (\n [x]\n + [x]\n)",
    "done += [\n x for _ in 'a'\n]",
    "for _ in (\n 'a'\n): done.append(x)",
    "while len(done) < 2: done.append(x)",
    "with memoryview(b''): done.append(x)",
    "try: done.append(x)\n            finally: pass",
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_the_whole_statement_runs_and_nothing_else(statement):
    tree = ast.parse(FUNCTION.format(statement))
    branch = next(node for node in ast.walk(tree) if isinstance(node, ast.If))

    def ask():
        assert divert(sys._getframe(1), branch.body[0], branch.orelse[0], lambda: True, RuntimeError())
        return True

    names = {"ask": ask}
    exec(compile(tree, "<program>", "exec"), names)
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        assert names["function"](7) == [7, 7] and sys.gettrace() is None
    finally:
        sys.settrace(tracer)
