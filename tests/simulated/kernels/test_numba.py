"""numba.cuda kernels on torch's tensors."""

import math

import numpy as np
import pytest
import torch

from torchport.core.errors import NotPortableError, TorchportError

numba = pytest.importorskip("numba")


@pytest.fixture
def cuda(target):
    from numba import cuda

    return cuda


@pytest.mark.parametrize("target", ["mps"], indirect=True)
def test_tiles_in_shared_memory_multiply_strided_tensors(cuda, target):
    @cuda.jit(device=True)
    def read(matrix, row, column):
        return matrix[row, column] if row < matrix.shape[0] and column < matrix.shape[1] else 0

    @cuda.jit
    def multiply(a, b, scales, out):
        left = cuda.shared.array((4, 4), numba.float32)
        right = cuda.shared.array(shape=(4, 4), dtype=numba.float32)
        (row, column), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
        total = cuda.local.array(1, numba.float64)
        total[0] = 0
        for start in range(0, a.shape[1], 4):
            left[x, y], right[x, y] = read(a, row, start + y), read(b, start + x, column)
            cuda.syncthreads()
            for k in range(4):
                total[0] += left[x, k] * right[k, y]
            cuda.syncthreads()
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = total[0] * scales[0] + scales[1]

    a, b, out = torch.randn(6, 9), torch.randn(7, 9), torch.zeros(7, 7, device="cuda", dtype=torch.float64)
    multiply[(2, 2), (4, 4)](a.cuda(), cuda.as_cuda_array(b.cuda().t()), (2.0, 1), out[1:])
    torch.testing.assert_close(out[1:].cpu().float(), a @ b.t() * 2 + 1)
    assert not out[0].any()

    on_gpu = a.cuda(), b.cuda().t()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        multiply[(2, 2), (4, 4)](*on_gpu, (2.0, 1), out[1:])
    on_gpu[0].zero_()
    graph.replay()
    assert out[1:].eq(1).all()


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_warps_atomics_and_rounding(cuda):
    @cuda.jit
    def gather(x, totals, ends):
        value, shared = x[cuda.grid(1)], cuda.shared.array(0, numba.int32)
        cuda.atomic.max(totals, (0, 1), value)
        for gap in (16, 8, 4, 2, 1):
            value += cuda.shfl_down_sync(0xFFFFFFFF, value, gap)
        large = cuda.syncthreads_count(x[cuda.grid(1)] > 9)
        if cuda.laneid == 0:
            cuda.atomic.add(totals, (0, 0), value)
        if cuda.grid(1) == 0:
            ends[0], ends[1], ends[2] = large, shared.size, cuda.gridsize(1)
            ends[3], ends[4] = math.floor(x[0] - math.inf), int(x[1] * 1e30)
            ends[5], ends[6], ends[7] = max(x[0] / 0, x[2]), min(x[0] / 0, 3.0), max(1, large, 2) + min((4, 5))

    totals, ends = torch.zeros(1, 2, device="cuda"), cuda.device_array(8)
    gather[2, 64, 0, 40](torch.arange(128.0, device="cuda"), totals, ends)
    assert totals.tolist() == [[127 * 64, 127]]
    assert ends.copy_to_host().tolist() == [54, 10, 128, -math.inf, 2.0**63, 2, 3, 58]


@pytest.mark.parametrize("target", ["mps"], indirect=True)
def test_a_race_and_an_index_outside_stop_at_the_kernel(cuda):
    @cuda.jit
    def rotate(x):
        x[cuda.grid(1)] = x[(cuda.grid(1) + 1) % 64]

    with pytest.raises(TorchportError, match=r"rotate.*test_numba.py.*order"):
        rotate[1, 64](torch.arange(64.0, device="cuda"))
    with pytest.raises(TorchportError, match=r"rotate.*test_numba.py.*outside an array"):
        rotate.forall(64)(torch.arange(8.0, device="cuda"))


def test_device_arrays_are_copies_and_lent_tensors_are_not(cuda):
    array, tensor = np.arange(4.0), torch.zeros(2, 2, device="cuda")
    on_device = cuda.to_device(array)
    on_device[1:3] = 7
    assert array.tolist() == [0, 1, 2, 3] and on_device.copy_to_host().tolist() == [0, 7, 7, 3]
    cuda.as_cuda_array(tensor)[1].copy_to_device(np.ones(2, np.float32))
    assert tensor.tolist() == [[0, 0], [1, 1]]
    with pytest.raises(TypeError):
        cuda.as_cuda_array(torch.zeros(2))
    with pytest.raises(NotPortableError, match="float16"):
        cuda.as_cuda_array(tensor.half())


@pytest.mark.parametrize("target", ["mps"], indirect=True)
def test_random_states_advance_once_for_each_draw(cuda):
    from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

    @cuda.jit
    def draw(states, out):
        out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))

    states, out = create_xoroshiro128p_states(2, seed=1), torch.zeros(2, device="cuda")
    on_host = states.copy_to_host()
    draw[1, 2](states, out)
    assert out.tolist() == [xoroshiro128p_uniform_float32(on_host, thread) for thread in range(2)]
    assert states.copy_to_host().tolist() == on_host.tolist()
