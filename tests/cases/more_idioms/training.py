"""Rarer things that training scripts do."""

import contextlib
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn


@contextlib.contextmanager
def _group():
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", init_method="file://" + os.path.join(folder, "store"), rank=0, world_size=1)
        yield
        dist.destroy_process_group()


def case_old_scaler_with_clipping():
    net = nn.Linear(2, 1).cuda()
    opt, scaler = torch.optim.SGD(net.parameters(), 0.1), torch.cuda.amp.GradScaler(init_scale=4.0)
    with torch.cuda.amp.autocast():
        loss = net(torch.ones(1, 2).cuda()).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    assert abs(nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True).item() - 3**0.5) < 1e-3
    scaler.step(opt)
    scaler.update(torch.tensor(2.0, device="cuda"))
    assert scaler.get_scale() == 2


def case_autocast_output_dtypes():
    x = torch.ones(2, 4, 4, 4).cuda()
    with torch.autocast("cuda"):
        conv = nn.Conv2d(4, 4, 1).cuda()(x)
        outs = [
            conv,
            nn.BatchNorm2d(4).cuda()(conv),
            F.layer_norm(conv, (4,)),
            conv.mean(),
            conv.exp(),
            torch.cat([conv, conv]),
            F.gelu(conv),
            F.max_pool2d(conv, 2),
            F.cross_entropy(conv, x[:, 0].long()),
            F.pad(conv, (1, 1, 1, 1), "reflect"),
        ]
    assert "".join("h" if out.dtype == torch.half else "f" for out in outs) == "hhfhfhhhfh"


def case_autocast_to_float32():
    half = torch.ones(2, 2).cuda().half()
    with torch.autocast("cuda", dtype=torch.float32):
        assert (half @ half.float()).dtype == torch.float32


def case_dropout_follows_the_gpu_seed():
    def mask():
        torch.cuda.manual_seed(3)
        return F.dropout(torch.ones(64).cuda()).tolist() + torch.empty(4, device="cuda").normal_().tolist()

    state = torch.get_rng_state()
    assert mask() == mask() and torch.equal(state, torch.get_rng_state())


def case_memory_history_and_summary():
    x = torch.ones(1000).cuda()
    assert "Allocated memory" in torch.cuda.memory_summary() and torch.cuda.memory_cached() > 0
    assert torch.cuda.memory_stats(x.device)["allocated_bytes.all.peak"] > 0
    torch.cuda.reset_max_memory_allocated()
    torch.cuda.memory._record_memory_history(enabled=None)


def case_backend_switches():
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.preferred_linalg_library("cusolver")
    torch.backends.cuda.preferred_blas_library("cublaslt")
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() > 7000
    assert torch.cuda.get_device_properties("cuda").major >= 7 and torch.cuda.is_initialized()


def case_flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q = torch.randn(1, 1, 128, 16, device="cuda", requires_grad=True)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device="cuda")
    out = flex_attention(q, q, q, block_mask=mask)
    out.sum().backward()
    assert torch.allclose(out, F.scaled_dot_product_attention(q, q, q, is_causal=True), atol=1e-2)


def case_compile_modes():
    net = nn.Linear(2, 2).cuda()
    x = torch.ones(1, 2).cuda()
    torch.compiler.cudagraph_mark_step_begin()
    assert torch.allclose(torch.compile(net, mode="reduce-overhead")(x), net(x), atol=1e-3)


def case_compiled_code_that_waits_and_asks():
    def step(x):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.device(x.device):
            y = x * torch.cuda.get_device_capability()[0] * 0 + torch.cuda.current_device()
        return y + torch.randn(2, device=x.device) * 0 + (1 if torch.is_autocast_enabled() else 2)

    assert torch.compile(step, backend="aot_eager")(torch.ones(2).cuda()).tolist() == [2, 2]


def case_offloaded_activations():
    x = torch.ones(2, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2]


def case_old_profiler_and_timer():
    from torch.utils.benchmark import Timer

    x = torch.ones(2).cuda()
    with torch.autograd.profiler.profile(use_device="cuda") as prof:
        x + 1
    assert "aten::add" in prof.key_averages().table(sort_by="self_cuda_time_total")
    assert Timer("x + 1", globals={"x": x}).timeit(2).mean > 0


def case_parallel_primitives():
    net, x = nn.Linear(2, 1).cuda(), torch.ones(4, 2)
    outputs = nn.parallel.parallel_apply(nn.parallel.replicate(net, [0]), nn.parallel.scatter(x, [0]))
    assert nn.parallel.gather(outputs, 0).shape == (4, 1)


def case_zero_redundancy_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    with _group():
        net = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).cuda(), device_ids=[0], find_unused_parameters=True)
        opt = ZeroRedundancyOptimizer(net.parameters(), torch.optim.SGD, lr=1.0)
        before = net.module.bias.item()
        net(torch.ones(1, 2).cuda()).sum().backward()
        opt.step()
        assert abs(net.module.bias.item() - before + 1) < 1e-5


def case_fully_sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    with _group():
        net = fully_shard(nn.Linear(2, 1).cuda(), mesh=init_device_mesh("cuda", (1,)))
        net(torch.ones(1, 2).cuda()).sum().backward()
        assert net.weight.grad.full_tensor().tolist() == [[1, 1]]


def _double(queue, answers):
    answers.put((queue.get() * 2).sum().item())


def case_gpu_tensor_through_a_queue():
    context = mp.get_context("spawn")
    queue, answers = context.Queue(), context.Queue()
    child = context.Process(target=_double, args=(queue, answers), daemon=True)
    child.start()
    queue.put(x := torch.ones(2).cuda())
    assert answers.get(timeout=80) == 4 and x.is_cuda
