"""CuPy's raw kernels and `torch.cuda._compile_kernel`."""

import copy

import numpy as np
import pytest
import torch

from torchport.core.errors import NotPortableError

SCALE = r"""
extern "C" __global__ void scale(const float* x, double* out, int n, float gain, const float* bias) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * gain + (bias ? *bias : OFFSET);
}
"""


@pytest.fixture
def scale(target):
    import cupy

    return cupy.RawModule(code=SCALE, options=("-DOFFSET=1", "--std=c++17")).get_function("scale")


def test_cupy_finds_the_tensors_behind_addresses(scale):
    x, out = torch.arange(8.0, device="cuda"), torch.zeros(6, device="cuda", dtype=torch.float64)
    scale((1,), (4,), (x[::2].contiguous().data_ptr() + 4, out[1:].data_ptr(), 3, np.float32(2), None))
    assert out.tolist() == [0, 5, 9, 13, 0, 0]
    scale(grid=(1,), block=(4,), args=[np.uint64(x[2:].data_ptr()), out.data_ptr(), 1, 1.0, x[7].data_ptr()])
    assert out[0].item() == 9
    assert type(copy.deepcopy(x.data_ptr())) is int
    scale((1,), (8,), (x.data_ptr(), out.data_ptr(), x[1:].data_ptr() - x.data_ptr(), 0.0, None))
    assert out.tolist() == [1, 1, 1, 1, 0, 0]


def test_a_cuda_graph_replays_a_launch(scale):
    x, out = torch.zeros(3, device="cuda"), torch.zeros(3, device="cuda", dtype=torch.float64)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scale((1,), (4,), ((x + 1).data_ptr(), out.data_ptr(), np.array(2, np.int32), 2.0, None))
        total = out.sum()
    assert not out.any()
    x += 2
    graph.replay()
    assert out.tolist() == [7, 7, 0] and total.item() == 14


def test_a_result_that_depends_on_the_order_of_threads_differs(scale, monkeypatch):
    from torchport.core.runtime import Runtime

    monkeypatch.setenv("TORCHPORT_ALLOW_RACES", "scale")
    x = torch.arange(10.0, device="cuda", dtype=torch.float64)
    scale((1,), (5,), (x.data_ptr(), x.data_ptr(), 5, 1.0, None))
    rows = Runtime.active.events.as_json()["substitutions"]
    assert [row["grade"] for row in rows if "order of its threads" in row["replacement"]] == ["differs"]


def test_cupy_refuses_what_it_cannot_follow(scale, target):
    x, out = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda", dtype=torch.float64)
    for args, problem in [
        ((12345, out.data_ptr(), 1, 1.0, 0), "12345 for a pointer"),
        ((x.data_ptr(), out.data_ptr(), 1.5, 1.0, 0), "1.5 for a parameter"),
        ((x.data_ptr(),), "takes 5 arguments"),
    ]:
        with pytest.raises(NotPortableError, match=f"{problem}.*test_by_name.py"):
            scale((1,), (1,), args)
    if target == "mps":
        table = torch.tensor([x.data_ptr()], device="cuda")
        with pytest.raises(NotPortableError, match="other tensors' addresses"):
            scale((1,), (1,), (table.data_ptr(), out.data_ptr(), 1, 1.0, 0))
    assert not out.any()


def test_cupy_has_no_arrays(target):
    import cupy

    with pytest.raises(NotPortableError, match="cupy.asarray"):
        cupy.asarray([1])
    with pytest.raises(NotPortableError, match="ElementwiseKernel"):
        cupy.ElementwiseKernel("T x", "T y", "y = x")(1)


def test_compile_kernel(target):
    torch.cuda._compile_kernel("this is never launched", "nothing")
    scale = torch.cuda._compile_kernel(SCALE, "scale", nvcc_options=["-DOFFSET=1", "--std=c++17"])
    x, out = torch.arange(3.0, device="cuda"), torch.zeros(3, device="cuda", dtype=torch.float64)
    scale(grid=(1, 1, 1), block=(4, 1, 1), args=[x, out, 3, 2.0, x[1]])
    assert out.tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="must be CUDA tensors"):
        scale(args=[x.cpu(), out, 3, 2.0, x])
