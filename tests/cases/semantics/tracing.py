"""torch.compile, export, TorchScript, FX and flex attention."""

import torch
import torch.nn.functional as F
from torch import nn


class Shifted(nn.Module):
    def forward(self, x):
        return x + torch.arange(x.shape[-1], device="cuda")


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if x.is_cuda else x * 3


def case_export_with_device_literal():
    x = torch.ones(2, device="cuda")
    assert torch.export.export(Shifted(), (x,)).module()(x).tolist() == [1, 2]


def case_export_takes_the_gpu_branch():
    x = torch.ones(2, device="cuda")
    assert torch.export.export(Branching(), (x,)).module()(x).tolist() == [2, 2]


def case_host_export_moved_to_gpu():
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),)), "cuda")
    assert program.module()(torch.ones(1, 2, device="cuda")).is_cuda


def case_export_with_autocast_region():
    class Mixed(nn.Module):
        def forward(self, x):
            with torch.autocast("cuda", dtype=torch.bfloat16):
                return x @ x

    x = torch.ones(2, 2, device="cuda")
    assert torch.export.export(Mixed(), (x,)).module()(x).dtype == torch.bfloat16


def case_symbolic_trace_with_cuda_call():
    traced = torch.fx.symbolic_trace(lambda x: x.cuda() + torch.ones(2, device="cuda"))
    assert traced(torch.ones(2)).tolist() == [2, 2]


def case_traced_download_is_a_snapshot():
    traced = torch.jit.trace(lambda x: x.cpu(), torch.ones(2, device="cuda"))
    x = torch.ones(2, device="cuda")
    kept = traced(x)
    x.zero_()
    assert kept.tolist() == [1, 1]


def case_frozen_script_with_convolution():
    net = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.ReLU()).cuda().eval()
    x = torch.rand(1, 2, 5, 5, device="cuda")
    fast = torch.jit.optimize_for_inference(torch.jit.script(net))
    assert torch.allclose(fast(x), net(x), atol=1e-2)


def case_scripted_module_under_autocast():
    net, x = torch.jit.script(nn.Linear(2, 2).cuda()), torch.ones(1, 2, device="cuda")
    with torch.autocast("cuda"):
        assert [net(x).dtype for _ in range(3)] == [torch.float16] * 3


def case_compiled_download_is_a_snapshot():
    x = torch.ones(2, device="cuda")
    kept = torch.compile(lambda t: t.cpu(), backend="aot_eager")(x)
    x.zero_()
    assert kept.tolist() == [1, 1]


def case_compiled_upload_then_in_place_edit():
    def prepare(batch):
        return batch.to("cuda").mul_(2)

    host = torch.ones(2)
    assert torch.compile(prepare, backend="aot_eager")(host).tolist() == [2, 2] and host.tolist() == [1, 1]


def case_compiled_dropout_follows_gpu_seed():
    drop = torch.compile(lambda t: F.dropout(t, 0.5) + torch.rand(64, device="cuda"), backend="aot_eager")
    x, draws = torch.ones(64, device="cuda"), []
    drop(x)
    for _ in range(2):
        torch.cuda.manual_seed(1)
        draws.append(drop(x))
    assert torch.equal(*draws)


def case_compiled_double_reduction_in_one_graph():
    mean = torch.compile(lambda t: (t.double() / 3).sum(), backend="aot_eager", fullgraph=True)
    assert mean(torch.ones(3, device="cuda")).item() == 1


def case_cudagraphs_backend():
    double = torch.compile(lambda t: t * 2, backend="cudagraphs")
    for value in (1.0, 2.0, 3.0):
        assert double(torch.full((2,), value, device="cuda")).tolist() == [2 * value] * 2


def case_reduce_overhead_with_step_marks():
    double = torch.compile(lambda t: t * 2, mode="reduce-overhead")
    for value in (1.0, 2.0, 3.0):
        torch.compiler.cudagraph_mark_step_begin()
        assert double(torch.full((2,), value, device="cuda")).tolist() == [2 * value] * 2


def case_cond_with_gpu_predicate():
    x = torch.ones(2, device="cuda")
    assert torch.cond(x.sum() > 0, lambda t: t + torch.ones(2, device="cuda"), lambda t: t - 1, (x,)).tolist() == [2, 2]


def case_flex_attention_with_block_mask():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q = torch.rand(1, 1, 128, 16, device="cuda")
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device="cuda")
    assert torch.allclose(flex_attention(q, q, q, block_mask=mask), F.scaled_dot_product_attention(q, q, q, is_causal=True), atol=1e-3)


def case_flex_attention_compiled_trains():
    from torch.nn.attention.flex_attention import flex_attention

    q = torch.rand(1, 1, 128, 16, device="cuda", requires_grad=True)
    torch.compile(flex_attention)(q, q, q, score_mod=lambda s, b, h, i, j: s - (i - j).abs()).sum().backward()
    assert q.grad.isfinite().all()


def case_vmapped_ensemble_with_dropout():
    nets = [nn.Sequential(nn.Linear(4, 32), nn.Dropout(0.5)).cuda() for _ in range(2)]
    parameters, buffers = torch.func.stack_module_state(nets)
    call = lambda p, b, x: torch.func.functional_call(nets[0], (p, b), (x,))  # noqa: E731
    out = torch.vmap(call, (0, 0, None), randomness="different")(parameters, buffers, torch.ones(1, 4, device="cuda"))
    assert out.is_cuda and not torch.equal(out[0] == 0, out[1] == 0)


def case_gradient_penalty_through_convolution_and_linear():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 1))
    x, results = torch.rand(2, 1, 6, 6), []
    for device in ("cpu", "cuda"):
        net.to(device).zero_grad()
        sample = x.to(device).detach().requires_grad_()
        (slope,) = torch.autograd.grad(net(sample).sum(), sample, create_graph=True)
        slope.square().sum().backward()
        results.append(net[4].weight.grad.cpu().clone())
    assert torch.allclose(*results, atol=1e-3)


def case_forward_mode_through_linear():
    net, x = nn.Linear(2, 2).cuda(), torch.ones(1, 2, device="cuda")
    assert torch.allclose(torch.func.jvp(net, (x,), (x,))[1], x @ net.weight.t(), atol=1e-3)
