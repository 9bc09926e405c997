import itertools
import linecache
import textwrap

import pytest
import torch

import torchport
from torchport.kernels.triton import language
from torchport.kernels.triton.package.jit import jit

_NUMBERS = itertools.count()


@pytest.fixture(scope="module", params=["mps", "cpu"])
def target(request):
    """Once for a file, because enabling takes longer than most of these tests."""
    with torchport.enable(request.param, written_for="cuda", quiet=True):
        yield request.param


def _define(source):
    file, text = f"<kernels {next(_NUMBERS)}>", textwrap.dedent(source)
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    names = {"jit": jit, "tl": language, "libdevice": language.libdevice}
    exec(compile(text, file, "exec"), names)
    return names["kernel"]


@pytest.fixture
def define():
    """The function `kernel` of a source text that may use `jit`, `tl` and `libdevice`."""
    return _define


@pytest.fixture
def evaluate():
    """The values of the last of some lines as a list, from an interpreted, a recorded and a replayed launch.

    `x` and `y` are blocks of the given values, and `at` counts their elements.
    """

    def run(lines, x, y=None, result=torch.float32, size=None):
        *before, last = lines.split("; ")
        body = [f"at = tl.arange(0, {len(x)})", "x, y = tl.load(xs + at), tl.load(ys + at)", *before]
        body.append(f"tl.store(out + tl.arange(0, {size or len(x)}), {last})")
        kernel = _define("@jit\ndef kernel(xs, ys, out):\n    " + "\n    ".join(body))
        answers = []
        for _ in range(3):
            out = torch.zeros(size or len(x), dtype=result).cuda()
            kernel[1,](x.cuda(), (x if y is None else y).cuda(), out)
            answers.append(out.cpu().tolist())
        assert repr(answers[0]) == repr(answers[1]) == repr(answers[2])
        return answers[0]

    return run
