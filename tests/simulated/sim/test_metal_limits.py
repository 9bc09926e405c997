"""What the simulator refuses in a Metal shader."""

import pytest
import torch

from torchport.sim.metal_limits import Library


def shader(buffers=1, body=""):
    parameters = "".join(f"    device float* b{index},\n" for index in range(buffers))
    return f"kernel void k(\n{parameters}    uint xindex [[thread_position_in_grid]]\n) {{\n{body}\n}}\n"


def test_a_kernel_has_at_most_31_buffers():
    with pytest.raises(NotImplementedError, match="has no Metal"):
        torch.mps.compile_shader(shader(31) + shader(31))
    with pytest.raises(SyntaxError, match="no 'buffer' resource location available for 'b31'"):
        torch.mps.compile_shader(shader(1) + shader(32))


def test_threadgroup_memory_is_checked_when_the_kernel_is_looked_up():
    full = "threadgroup float3 a[1024]; threadgroup long b[2048];"
    assert callable(Library(shader(body=full)).k)
    library = Library(shader(body=f"{full} threadgroup half c[1];"))
    with pytest.raises(RuntimeError, match=r"Threadgroup memory size \(32770\) exceeds"):
        library.k()


def test_a_variable_ends_with_its_block():
    loop = "for (;;) { int r0_0 = 0; auto tmp0 = b0[r0_0]; }"
    Library(shader(body=f"{loop} {loop} auto tmp0 = 1; b0[0] = tmp0;"))
    with pytest.raises(SyntaxError, match="undeclared identifier 'tmp0'"):
        Library(shader(body=f"{loop} b0[0] = tmp0;"))
