"""What a program may expect of the extension beside it. Run under `torchport run`."""

import sys
import traceback
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.cpp_extension import load

from torchport.core.errors import NotPortableError

FOLDER = Path(__file__).parent
SOURCES = [str(FOLDER / "binding.cpp"), str(FOLDER / "kernels.cu")]
ext = load("sample", SOURCES, extra_cuda_cflags=["-O3 -D FACTOR=1", "--use_fast_math"])
ops = torch.ops.sample


def on_gpu(*values, **options):
    return torch.tensor(values, device="cuda", **options)


def check_each_way_of_asking_gives_the_side():
    assert (ext.side(on_gpu(1.0)), ext.side(torch.ones(1))) == ("cuda:0", "cpu")
    with pytest.raises(RuntimeError, match="must be a CUDA tensor"):
        ext.add_to(torch.ones(2), 1)


def check_results_are_where_they_were_made():
    for x in on_gpu(1.0, 2.0), torch.tensor([1.0, 2.0]):
        made = ext.made(x)
        assert [each.is_cuda for each in made] == [x.is_cuda, False, True, False, False, x.is_cuda, True, True, True]
        assert [each.tolist()[0] for each in made] == [2, 1, 1, 2, 0, 0, 1, 3, 5]
        made[1 if x.is_cuda else 2].zero_()
        assert x.tolist() == [1, 2]


def check_writes_reach_views():
    for dtype in torch.float32, torch.float64:
        x = torch.zeros(3, 2, device="cuda", dtype=dtype)
        ext.add_to(x[1:, 1], 0.1)
        ops.add_to(x[0], 2)
        assert torch.equal(x.cpu(), torch.tensor([[2, 2], [0, 0.1], [0, 0.1]], dtype=dtype))


def check_writes_reach_large_tensors_and_reinterpreted_ones():
    ext.add_to(large := torch.zeros(20_000, device="cuda"), 1)
    assert large.sum().item() == 20_000
    bits = torch.zeros(2, dtype=torch.int64, device="cuda")
    doubles = bits.view(torch.float64)
    bits.copy_(torch.ones(2, dtype=torch.float64).view(torch.int64))
    ext.add_to(doubles, 1)
    assert bits.cpu().view(torch.float64).tolist() == [2, 2]


def check_a_cuda_graph_replays_calls():
    x = on_gpu(1.0, 2.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ext.add_to(x, 1)
        ops.add_to(x, 2)
        result = ext.made(x)[0] + 1
    assert x.tolist() == [1, 2]
    graph.replay()
    graph.replay()
    assert x.tolist() == [7, 8] and torch.equal(result, ext.made(x)[0] + 1)


def check_results_alias_arguments():
    for dtype in torch.float32, torch.float64:
        x = on_gpu(1, 2, 3, dtype=dtype)
        assert ext.same(x) is x
        ext.tail(x).add_(1)
        assert x.tolist() == [1, 3, 4]


def check_resizing():
    for x in torch.empty(0, device="cuda"), on_gpu(1.0), on_gpu(1.0).double():
        ext.grow(x)
        assert x.is_cuda and x.tolist() == [7] * 300


def check_a_write_is_seen_by_autograd():
    x = on_gpu(1.0, requires_grad=True)
    other = torch.ones(300, device="cuda")
    loss = (x * other).sum()
    ext.grow(other)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def check_scratch_memory_stays_aligned():
    assert [ext.address(ext.scratch()) % 512 for _ in range(8)] == [0] * 8


def check_dtypes():
    assert ext.first_long(on_gpu(21)) == 42
    with pytest.raises(RuntimeError, match="expected scalar type Long but found Float"):
        ext.first_long(on_gpu(1.0))


def check_torchs_own_device_code():
    x = torch.arange(128.0).view(2, 64)
    for _ in range(2):
        assert ext.block_sums(x.cuda()).tolist() == x.sum(1).tolist()


def check_autograd_written_in_cpp():
    for square in ext.square, ops.square:
        for dtype in torch.float32, torch.float64:
            x = on_gpu(1, 3, dtype=dtype, requires_grad=True)
            (gradient,) = torch.autograd.grad(square(x).sum(), x, create_graph=True)
            gradient.sum().backward()
            assert gradient.is_cuda and gradient.tolist() == [2, 6] and x.grad.tolist() == [2, 2]
        with torch.inference_mode():
            assert square(on_gpu(2.0)).tolist() == [4]


def check_a_write_in_a_backward_pass_arrives():
    for function in ext.square, ops.square, ext.square_and_more:
        x = torch.zeros(5, device="cuda", requires_grad=True)  # the backward pass adds 1 to an x of this length
        function(x).sum().backward()
        assert x.tolist() == [1] * 5 and x.grad.tolist() == [2] * 5


def check_a_backward_pass_sees_later_writes_or_refuses_them():
    x = on_gpu(1.0, requires_grad=True)
    unnoticed, noticed = ext.square(x), ext.square(x)
    x.data.fill_(4)
    assert torch.autograd.grad(unnoticed, x)[0].item() == 8
    x.detach().fill_(5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        noticed.backward()


def check_a_backward_pass_refuses_writes_to_views_and_to_its_own_tensors():
    x = on_gpu(1.0, 2.0, requires_grad=True)
    assert torch.autograd.grad(ext.square_of_tail(x), x)[0].tolist() == [0, 4]
    of_a_view = ext.square_of_tail(x)
    x.detach().fill_(5)
    for result in of_a_view, ext.spoiled_exp(x):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def check_autograd_in_cpp_under_checkpointing():
    x = on_gpu(0.5, requires_grad=True)
    checkpoint(lambda x: ext.square_and_more(x.sin()).cos(), x, use_reentrant=False).backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(((x.sin() ** 2).exp() + 1).cos(), x)[0])


def check_a_tensor_that_is_kept_by_a_call_under_autograd():
    x = on_gpu(3.0, requires_grad=True)
    for kept in on_gpu(3.0), x.data:
        result = ext.keep_and_square(kept, x)
        kept.mul_(2)
        ext.step_kept()
        assert kept.item() == 7 and torch.autograd.grad(result, x)[0].item() == 2 * x.item()
    ext.drop_kept()


def check_a_result_that_the_extension_keeps():
    for source in on_gpu(1.0), on_gpu(1.0).double():
        kept = ext.keep_as_double(source).mul_(2)
        ext.step_kept()
        assert kept.is_cuda and kept.tolist() == [3]
    ext.drop_kept()


def check_padding_in_a_kernels_argument():
    ext.padded(x := on_gpu(1.0, 2.0))
    assert x.tolist() == [2, 3]


def check_ops_take_the_kernel_for_their_device():
    assert (ops.by_device(on_gpu(1.0)).item(), ops.by_device(torch.ones(1)).item()) == (3, 5)
    assert ops.by_device(on_gpu(1.0).double()).item() == 3 and ops.ones().is_cuda
    with pytest.raises(NotImplementedError, match="CPU"):
        ops.add_to(torch.ones(1), 1)


def check_ops_with_autograd_and_tracing_from_python():
    torch.library.register_fake("sample::by_device", torch.empty_like)
    torch.library.register_autograd("sample::by_device", lambda ctx, gradient: ops.by_device(gradient))
    x = on_gpu(1.0, requires_grad=True)
    ops.by_device(x).backward()
    assert x.grad.item() == 3 and ops.by_device(torch.ones(2, device="meta")).is_meta
    compiled = torch.compile(lambda x: ext.square(ops.by_device(x)) + 1, backend="aot_eager")
    assert compiled(on_gpu(1.0)).item() == 10


def check_a_tensor_that_the_extension_keeps():
    for dtype in torch.float32, torch.float64:
        counts = on_gpu(0.0, 10.0, dtype=dtype)
        counter = ext.Counter(counts)
        counter.step()
        alias = counter.counts
        counts.mul_(2)
        counter.step()
        assert counts.tolist() == alias.tolist() == [3, 23] and alias.is_cuda


def check_a_pointer_that_the_extension_keeps():
    x = on_gpu(0.0, 0.0)
    ext.keep_pointer(x)
    if REAL_DEVICE == "cpu":
        ext.use_pointer()
        assert x.tolist() == [1, 1]
    else:
        with pytest.raises(RuntimeError, match=r"add_kernel.*pointer from an earlier call"):
            ext.use_pointer()


def check_an_address_from_python():
    x = on_gpu(0.0, 0.0, 0.0)
    ext.add_at(x[1:].data_ptr() + 4)
    assert x.tolist() == [0, 0, 1]


def check_an_arguments_gradient():
    x = on_gpu(5.0, requires_grad=True)
    x.grad = on_gpu(2.0)
    ext.descend(x)
    assert x.item() == 3 and x.grad is None


def check_random_numbers_follow_the_seed():
    torch.manual_seed(1)
    first, second = ext.noise(), ext.noise()
    assert first.is_cuda and abs(first.mean() - 0.5) < 0.05 and abs(first.std() - 12**-0.5) < 0.02
    assert (first != second).all()
    torch.manual_seed(1)
    assert torch.equal(ext.noise(), first)


def check_a_template_that_is_static_only_in_its_definition():
    assert ext.late_static() == 7


def check_refusals():
    with pytest.raises(NotPortableError, match=r"ptx_kernel.*kernels.cu:38"):
        ext.use_ptx()
    with pytest.raises(NotPortableError, match="no dense memory"):
        torch.vmap(ext.square)(on_gpu(1.0, 2.0))


def check_loading_again():
    assert load("sample", SOURCES, extra_cuda_cflags=["-DFACTOR=1"]) is ext is sys.modules["sample"]


REAL_DEVICE = eval("torch.ones(1, device='cuda').device.type", {"__name__": "torch", "torch": torch})
failed = False
for check in [value for name, value in globals().items() if name.startswith("check_")]:
    try:
        check()
    except BaseException:
        traceback.print_exc()
        failed = True
sys.exit(failed)
