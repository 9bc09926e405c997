import textwrap
from importlib.machinery import PathFinder

import pytest
from projects import project  # noqa: F401

KERNELS = """
import torch
import triton
import triton.language as tl

@triton.jit
def add(x, amount, n, BLOCK: tl.constexpr = 4):
    tl.static_assert(BLOCK > 2, "too small")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + amount, mask=at < n)

def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)
"""


@pytest.fixture
def program(project):  # noqa: F811
    """Imports a module that has the kernel `add`, and then this source."""
    return lambda source="": project.run(KERNELS + textwrap.dedent(source))


@pytest.fixture
def without_triton():
    if PathFinder.find_spec("triton"):
        pytest.skip("the real package is installed")
