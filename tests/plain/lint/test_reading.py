"""Notebook cells, newer syntax, and what each format says about `run`."""

import json
import sys
from importlib import metadata

import pytest

from torchport.lint.config import patterns
from torchport.lint.discovery import _GitIgnore
from torchport.lint.engine import lint
from torchport.lint.formats import FORMATS
from torchport.lint.notebook import load_source
from torchport.lint.source import Edit, Unreadable, parse

READ = [
    "  y = 1\n  x.cuda()",
    "\n\t# a comment\n\tif y:\n\t\tx.cuda()\r\n",
    ">>> if y:\n...     x.cuda()",
    "In [3]: if y:\n   ...:     x.cuda()",
    "%matplotlib inline\ns = ('%d'\n     %len([]))\nx.cuda()",
    "!ls\nok = (a\n  != b)\ns = '''\n!not a shell line '\n'''; x.cuda()",
    "!echo it's (open \\\n  and continued\nx.cuda()",
    "for i in r:\n    !echo {i}\n    a, b['k'] = !ls\nx.cuda()",
    "x.y??\n?x\n/f 1\n,f a\nx.cuda()",
    "%timeit -n 10 -r3 -q x.cuda()",
    "t = %timeit -o x.cuda()",
    "%time y = x.cuda()",
    "%time for i in r[1:]: x.cuda()",
    "%debug x.cuda()",
    "d['a-b/c'] = !ls\nx.cuda()",
    "time x.cuda()",
    "%%timeit -n 1 y = x.cuda()\ny + 1",
    "%%capture out\n%%time\n  !ls\n  x.cuda()",
    "%%writefile -a train.py\nx.cuda()",
    "await f()\nx.cuda()",
]
PASSED_OVER = [
    "pip install einops",
    "cd my-folder/src",
    "ls -la /data",
    "%%bash\nx.cuda()",
    "%%writefile a.txt\nx.cuda(",
]


def notebook(cell):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell.splitlines(keepends=True)}]}).encode()


@pytest.mark.parametrize("cell", READ + PASSED_OVER)
def test_a_cell_is_read_as_ipython_reads_it(tmp_path, cell):
    (tmp_path / "a.ipynb").write_bytes(notebook(cell))
    outcome = lint([str(tmp_path)])
    found = [cell.splitlines()[f.place.line - 1][f.column - 1 :][:8] for f in outcome.findings]
    assert not outcome.skipped and found == ["x.cuda()"] * (cell in READ)


@pytest.mark.parametrize("cell", READ)
def test_ipython_accepts_these_cells(cell):
    transformers = pytest.importorskip("IPython.core.inputtransformer2")
    if cell != "time x.cuda()":  # only a running shell knows the magics' names
        parse(transformers.TransformerManager().transform_cell(cell))


def test_an_edit_keeps_the_cells_margin():
    source = load_source("a.ipynb", notebook("  a = 1\n  b = 2\n"))
    start = source.text.index("b")
    after = json.loads(source.edited([Edit(start, start, "import c\n"), Edit(start + 4, start + 5, "3")]))
    assert after["cells"][0]["source"] == ["  a = 1\n", "  import c\n", "  b = 3\n"]


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("try: pass\nexcept* OSError: pass", (3, 11)),
        ("type Pair = tuple[int, int]", (3, 12)),
        ("x = 1\ndef first[T](xs: list[T]): pass", (3, 12)),
        ("class Box[T]: pass", (3, 12)),
        ('print(f"{row["name"]} and {row["age"]}")', (3, 12)),
        ("print(\n  f'{\"\\n\".join(x)}',\n  1,\n)", (3, 12)),
        ("class Box[T = int]: pass", (3, 13)),
        ("s = t'{x}'", (3, 14)),
        ("try: pass\nexcept OSError, KeyError: pass", (3, 14)),
    ],
)
def test_newer_syntax_is_named(text, release):
    if sys.version_info >= release:
        assert parse(text).body
    else:
        with pytest.raises(Unreadable, match=r"syntax of Python {}\.{}, newer than".format(*release)):
            parse(text)


@pytest.mark.parametrize("text", ["print 'x'", "f'{x'", "type x", "s = 'it\"s t\"x' +", "def f(:", "x = 'a[*b]' 1"])
def test_a_mistake_is_not_blamed_on_the_interpreter(text):
    with pytest.raises(Unreadable, match="does not parse"):
        parse(text)


@pytest.mark.parametrize(
    "path", ["a/gen.py", "a/keep_gen.py", "build/", "a/build/", "x1.py", "#a.py", "d/e/f.py", "b.py"]
)
def test_leaving_out_patterns_changes_no_verdict_of_gitignore(path):
    lines = ["# b.py", "*gen.py  ", "!keep_*", "/build/", "x[0-9].py", "\\#a.py", "d/**/f.p?", "", "*.egg"]
    assert _GitIgnore(lines).verdict(path) == patterns(lines).check_file(path).include


def test_run_has_only_some_of_the_indices_of_faiss(tmp_path):
    (tmp_path / "a.py").write_text("import faiss\nfaiss.GpuIndexFlatL2(r, 2)\nfaiss.GpuIndexCagra(r, 2)\n")
    assert [finding.under_run.verdict for finding in lint([str(tmp_path)]).findings] == ["handled", "unhandled"]


def test_run_does_not_bring_back_an_option_that_transformers_removed(tmp_path):
    (tmp_path / "a.py").write_text("load(attn_implementation='flash_attention_2')\nload(use_flash_attention_2=True)")
    assert [finding.under_run.verdict for finding in lint([str(tmp_path)]).findings] == ["handled", "unhandled"]


def test_every_format_says_what_run_handles(tmp_path):
    (tmp_path / "a.py").write_text("import vllm\nx.cuda()\nx.to('cuda:2')\n")
    outcome = lint([str(tmp_path)])
    notes = ["run does not handle this", "run handles this", "run handles this with --gpus 3"]
    for name in ("text", "github"):
        assert [line.rpartition("[")[2][:-1] for line in FORMATS[name](outcome).splitlines()] == notes
    results = json.loads(FORMATS["sarif"](outcome))["runs"][0]["results"]
    for rows in (json.loads(FORMATS["json"](outcome)), [result["properties"] for result in results]):
        assert [row["run"] for row in rows] == ["unhandled", "handled", "partly"]
        assert [row["run_note"] for row in rows] == notes


def test_the_default_release_is_the_installed_torchs(tmp_path):
    (tmp_path / "a.py").write_text("import torch\ntorch.mode(x)\n")
    assert lint([str(tmp_path)]).findings == lint([str(tmp_path)], metadata.version("torch")).findings != []
