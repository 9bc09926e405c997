"""A program whose extension does not compile. The source has no torch in it, so that it fails quickly."""

import sys
from pathlib import Path

import pytest
import torch
from projects import project  # noqa: F401

import torchport
from torchport.core.errors import NotPortableError

OPENING = f"""
import importlib, torch
from torch.utils.cpp_extension import load

def build():
    return load("unbuildable", [{str(Path(__file__).parent / "sample/gemm.cu")!r}])
"""
WITH_A_PATH = {
    "in the condition": """
def double(x):
    if x.device.type == "cuda" and build():
        return build().double(x)
    return x + x
""",
    "behind a function that returns True": """
plugin = None
def ready():
    global plugin
    try:
        build()
        plugin = importlib.import_module("unbuildable")
    except:
        print("Failed!")
        raise
    return True
def double(x):
    if x.is_cuda and ready():
        return plugin.double(x)
    return x + x
""",
    "negated": """
def ready():
    return build() is not None
def double(x):
    if (not x.is_cuda
            or not ready()):
        return x + x
    return build().double(x)
""",
    "first in the branch": """
def double(x):
    if x.is_cuda:
        ext = build()
        y = ext.double(x)
    else:
        y = x + x
    return y
""",
    "the other branch begins on its second line": """
def ready():
    return build() is not None
def double(x):
    if x.is_cuda and ready():
        return build().double(x)
    return (
        x + x
    )
""",
    "in a loop": """
def ready():
    return build() is not None
def double(x):
    parts = []
    for part in x:
        if part.is_cuda and ready():
            parts.append(build().double(part))
        else:
            parts += [
                part + part
            ]
    return torch.stack(parts)
""",
    "at import": """
ext = build()
def double(x):
    return ext.double(x) if x.is_cuda else x + x
""",
    "with a handler": """
try:
    ext = build()
except Exception:
    ext = None
def double(x):
    return ext.double(x) if ext is not None else x + x
""",
}
WITHOUT = {
    "no branch": "ext = build()\ndef double(x):\n    return x + x",
    "the other branch raises": "def double(x):\n    if x.is_cuda and build():\n        return x\n    raise ValueError",
    "the branch has begun": """
def double(x):
    if x.is_cuda:
        x = x.view(1, -1)
        ext = build()
        return ext.double(x)[0]
    return x + x
""",
    "the call that loads has done a part of the work": """
def double(x):
    def first_half():
        x.mul_(2)
        return [build()]
    if x.is_cuda:
        found = first_half()
        return found[0].finish(x)
    return x + x
""",
    "the branch would be taken without CUDA too": """
def ready():
    return build() is not None
def double(x, exact=True):
    if (x.is_cuda and ready()) or exact:
        return build().double(x)
    return x
""",
    "the branch picks the device": """
def double(x):
    if torch.cuda.is_available() and build():
        x = x.cuda()
    else:
        x = x.cpu()
    return x + x
""",
}


@pytest.fixture
def run(project):  # noqa: F811
    yield lambda source: project.run(OPENING + source)
    sys.modules.pop("unbuildable", None)


@pytest.mark.parametrize("shape", WITH_A_PATH)
def test_it_takes_its_own_path(run, shape, capfd):
    with torchport.enable("mps", written_for="cuda"):
        program = run(WITH_A_PATH[shape])
        for _ in range(2):
            doubled = program.double(torch.tensor([1.0, 2.0], device="cuda"))
            assert doubled.is_cuda and doubled.tolist() == [2, 4]
    said = capfd.readouterr().err
    assert ("CUTLASS" in said and "which was not built" in said) == (shape != "with a handler")


@pytest.mark.parametrize("shape", WITHOUT)
def test_otherwise_it_stops_with_both_lines(on_mps, run, shape):
    with pytest.raises(NotPortableError, match=r"(?s)'unbuildable' does not compile.*sample.py:6.*gemm.cu:2.*CUTLASS"):
        program = run(WITHOUT[shape])
        program.double(torch.ones(2, device="cuda"))


def test_a_missing_compiler(on_mps, run, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(torchport.TorchportError, match=r"'unbuildable' needs a C.. compiler.*(apt-get|xcode-select)"):
        run(WITHOUT["no branch"])


def test_a_missing_compiler_leads_to_the_programs_path_too(on_mps, run, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert run(WITH_A_PATH["at import"]).double(torch.ones(1, device="cuda")).item() == 2
