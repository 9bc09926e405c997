"""`fix` on generated files, saved in every way. `fix_files` itself checks that a second run changes nothing."""

import ast
import json
import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st
from plain.lint.helpers import fix_files
from plain.lint.test_fixes import FIXES, LEFT
from plain.lint.test_rules import CLEAN, FOUND

SNIPPETS = [*(text for texts in FOUND.values() for text in texts), *CLEAN, *(text for text, _ in FIXES + LEFT)]
SNIPPETS = [text for text in SNIPPETS if "import *" not in text]
BYSTANDERS = ["s = 'é'   ;t=( 1 ,\n\t2 )", "#  é x.cuda()  ", "u = '''\\\n  x.cuda()\x0c\x85'''", "v = 1 + \\\n  2"]
WRAPPERS = ["", "def f(use_cuda=True):", "class A:", "if torch.cuda.is_available():", "if use_cuda:", "while busy:"]
SAVINGS = st.tuples(
    st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8", "utf-8-sig", "latin-1"]), st.booleans()
)


@st.composite
def programs(draw):
    """Blocks of code, each followed by a bystander that no fix may touch."""
    blocks, unit = [], draw(st.sampled_from(["    ", "\t", "  "]))
    for snippet in draw(st.lists(st.sampled_from(SNIPPETS), min_size=1, max_size=5)):
        header = draw(st.sampled_from(WRAPPERS))
        block = f"{header}\n{textwrap.indent(snippet, '    ')}\n    pass" if header else snippet
        blocks += [block.replace("    ", unit), draw(st.sampled_from(BYSTANDERS))]
    return ["import torch", *blocks]


def saved(text, newline, encoding, final_newline):
    text = f"# coding: {encoding.removesuffix('-sig')}\n{text}" + "\n" * final_newline
    return text.replace("\n", newline).encode(encoding)


@settings(max_examples=120)
@given(programs(), SAVINGS, st.booleans())
def test_the_result_parses_and_only_the_edits_differ(blocks, saving, unsafe):
    text = "\n".join(blocks)
    plain = fix_files({"a.py": text.encode()}, unsafe)[0]["a.py"].decode()
    ast.parse(plain)
    position = 0
    for bystander in blocks[2::2]:
        position = plain.index("\n" + bystander, position) + len(bystander)
    assert fix_files({"é ü.py": saved(text, *saving)}, unsafe)[0]["é ü.py"] == saved(plain, *saving)


@settings(max_examples=40)
@given(programs(), st.sampled_from([None, 1, "\t"]), st.booleans(), st.booleans())
def test_a_notebook_gets_the_same_code_and_keeps_everything_else(blocks, indent, ensure_ascii, as_lines):
    def notebook(sources):
        cells = [{"cell_type": "code", "outputs": [{"text": "x.cuda() \U0001f600"}], "source": s} for s in sources]
        return json.dumps({"cells": cells, "nbformat": 4}, indent=indent, ensure_ascii=ensure_ascii).encode()

    blocks = [*blocks, "globals()"]  # only a script loses a variable that is no longer used
    before = notebook([block.splitlines(keepends=True) if as_lines else block for block in blocks])
    after = fix_files({"a.ipynb": before})[0]["a.ipynb"]
    sources = [cell["source"] for cell in json.loads(after)["cells"]]
    assert after == notebook(sources)
    script = fix_files({"a.py": "\n".join(blocks).encode()})[0]["a.py"]
    assert ast.dump(ast.parse("\n".join(map("".join, sources)))) == ast.dump(ast.parse(script))
