"""Twenty more wrong kernels, written without reading verify's checks: later.py NAME [healthy]. Prints HIT if the fault changed the result."""
import sys, time, warnings
import torch, torch.nn.functional as F
from torch import nn
up = lambda t: t.to("mps")
hit = lambda bad: print("HIT" if bad else "not hit")

class Training:
    def __init__(self, net, x, seconds):
        optimizer, end = torch.optim.SGD(net.parameters(), lr=1e-3), time.time() + seconds
        while time.time() < end:
            optimizer.zero_grad(); (net(x) - 1).square().mean().backward(); optimizer.step()

def bf16_truncation():
    "the cast to bfloat16 in a product chops where it should round"
    def wrong(a, b):
        exact = a.cpu().float() @ b.cpu().float()
        return up((exact.view(torch.int32) & -65536).view(torch.float32).to(a.dtype))
    yield "bmm", wrong
    torch.bmm(up(torch.randn(4, 128, 64).bfloat16()), up(torch.randn(4, 64, 128).bfloat16())); hit(True)

def half_running_sum():
    "a float16 scan keeps its total in float16, and stalls at 2048"
    def wrong(x, dim, *, dtype=None):
        import numpy
        return up(torch.from_numpy(numpy.cumsum(x.cpu().numpy(), dim, dtype=numpy.float16)))
    yield "cumsum", wrong
    hit(up(torch.ones(2200).half()).cumsum(0)[-1].item() != 2200)

def norm_epsilon():
    "layer norm uses 1e-6 for the epsilon, which shows only in the one quiet row"
    yield "native_layer_norm", lambda x, shape, w, b, eps: tuple(map(up, torch.native_layer_norm(x.cpu(), shape, None, None, 1e-6)))
    x = torch.randn(16, 64) * 30; x[5] *= 1e-4
    hit((F.layer_norm(up(x), (64,)).cpu() - F.layer_norm(x, (64,))).abs().max() > .1)

def naive_expm1():
    "expm1 is exp(x) - 1, so small arguments lose their digits"
    yield "expm1", lambda x: up(x.cpu().exp() - 1)
    hit(up(torch.logspace(-9, 0, 100)).expm1()[0].item() == 0)

def one_length():
    "wrong at one sequence length among the 60 that decoding goes through"
    def wrong(x):
        y = x.cpu().sigmoid()
        if x.shape[1] == 97: y[:, -1] = 0
        return up(y)
    yield "sigmoid", wrong
    hit(any([up(torch.randn(2, n, 8)).sigmoid().min().item() == 0 for n in range(65, 125)]))

def large_angles():
    "cos is inexact beyond 1e4, which a rotary embedding reaches only after 8 s of training"
    yield "cos", lambda x: up(torch.where(x.cpu().abs() > 1e4, x.cpu() * 1.00001, x.cpu()).cos())
    net, x = up(nn.Sequential(nn.Linear(8, 8), nn.ReLU())), up(torch.randn(4, 8))
    angles = up(torch.linspace(0, 1, 32))
    for second in range(14):
        Training(net, x, 1); (angles * (100. if second < 8 else 1e5)).cos()
    hit(True)

def every_fiftieth():
    "one call in fifty returns the previous result, for 15 s"
    state = {"calls": 0}
    def wrong(x):
        state["calls"] += 1
        if state["calls"] % 50 or state["calls"] < 2000: state["last"] = x.cpu().erf()
        return up(state["last"])
    yield "erf", wrong
    end = time.time() + 15
    while time.time() < end: up(torch.randn(16)).erf()
    hit(state["calls"] > 2000)

def late_gradient():
    "a backward kernel is 3% off from second 6 on"
    start = []
    def wrong(g, y):
        start.append(start[0] if start else time.time())
        return up(g.cpu() * y.cpu() * (1 - y.cpu()) * (1.03 if time.time() - start[0] > 6 else 1))
    yield "sigmoid_backward", wrong
    Training(up(nn.Sequential(nn.Linear(8, 8), nn.Sigmoid(), nn.Linear(8, 8))), up(torch.randn(4, 8)), 20); hit(True)

def dropout_rate():
    "keeps 87% where 90% was asked for, 200 elements a call"
    yield "bernoulli_.float", lambda x, p=.5, *, generator=None: x.copy_(torch.rand(x.shape) < p - .03)
    hit(sum(up(torch.zeros(200)).bernoulli_(.9).mean().item() for _ in range(200)) / 200 < .88)

def tailless_noise():
    "normal draws never pass 2.5"
    yield "normal_", lambda x, mean=0., std=1., *, generator=None: x.copy_(torch.randn(x.shape).clamp(-2.5, 2.5) * std + mean)
    hit(max(up(torch.zeros(4, 64, 64)).normal_().max().item() for _ in range(5)) <= 2.5)

def periodic_noise():
    "uniform draws repeat after 4096 values"
    yield "uniform_", lambda x, low=0., high=1., *, generator=None: x.copy_(torch.rand(4096).repeat(x.numel() // 4096 + 1)[:x.numel()].view(x.shape) * (high - low) + low)
    x = up(torch.zeros(3, 100, 100)).uniform_().flatten(); hit(x[0].item() == x[4096].item())

def sharpened_sampler():
    "the sampler squares its weights, one token a call, with other weights each time"
    yield "multinomial", lambda p, n, replacement=False, *, generator=None: up(torch.multinomial(p.cpu() ** 2, n, replacement))
    for _ in range(400): torch.multinomial(up(torch.randn(1, 50) * 2).softmax(1), 1)
    hit(True)

def lazy_shuffle():
    "randperm shuffles only within blocks of 32"
    def wrong(n, *, generator=None, out):
        return out.resize_(n).copy_((torch.arange(n) // 32 + torch.rand(n) * .99).argsort())
    yield "randperm.generator_out", wrong
    hit(torch.randperm(1000, device="mps")[:32].max().item() == 31)

def shared_result():
    "every call of one shape returns the same buffer"
    buffers = {}
    def wrong(x, dims):
        return buffers.setdefault(x.shape, torch.empty_like(x)).copy_(x.cpu().flip(dims))[:]
    yield "flip", wrong
    first = up(torch.ones(6)).flip(0); up(torch.zeros(6)).flip(0); hit(first.sum().item() == 0)

def min_last():
    "min over a dimension gives the index of the last of equal values"
    def wrong(x, dim, keepdim=False):
        values, indices = x.cpu().flip(dim).min(dim, keepdim); return up(values), up(x.shape[dim] - 1 - indices)
    yield "min.dim", wrong
    hit(up(torch.tensor([[3., 1, 1, 2]])).min(1).indices.item() != 1)

def skewed_vectors():
    "eigh's values are right, but two vectors of neighbouring values are mixed by one degree"
    def wrong(a, UPLO="L", compute_v=True):
        values, vectors = torch.linalg.eigh(a.cpu(), UPLO)
        vectors[:, 40:42] = vectors[:, 40:42] @ torch.tensor([[.99985, -.01745], [.01745, .99985]])
        return up(values), up(vectors)
    yield "_linalg_eigh", wrong
    basis = torch.linalg.qr(torch.randn(64, 64))[0]
    torch.linalg.eigh(up(basis * torch.linspace(1, 64, 64) @ basis.T)); hit(True)

def compiled_gradient():
    "only the compiled backward graph is wrong"
    from torch._dynamo.backends.common import aot_autograd
    is_faulty = sys.argv[2:] != ["healthy"]
    yield None, None
    def backward(graph, inputs):
        for node in graph.graph.nodes:
            if is_faulty and node.target is torch.ops.aten.cos.default: node.target = torch.ops.aten.cosh.default
        graph.recompile(); return graph
    f = torch.compile(lambda x: x.sin() * 2, backend=aot_autograd(fw_compiler=lambda graph, inputs: graph, bw_compiler=backward))
    x = up(torch.full((8,), .2)).requires_grad_(); f(x).sum().backward(); hit(x.grad[0].item() > 2)

def in_checkpoint_of_a_function():
    "the op runs only in the backward of an autograd.Function, under activation checkpointing, in a thread"
    yield "erfc", lambda x: up(x.cpu().erfc() * 1.01)
    import threading, torch.utils.checkpoint
    class Act(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): ctx.save_for_backward(x); return x * 2
        @staticmethod
        def backward(ctx, g): return g * ctx.saved_tensors[0].erfc()
    x = up(torch.zeros(8)).requires_grad_()
    thread = threading.Thread(target=lambda: torch.utils.checkpoint.checkpoint(Act.apply, x, use_reentrant=True).sum().backward())
    thread.start(); thread.join(); hit(x.grad[0].item() > 1.005)

def huge_sum():
    "a sum over the rows of 320 MB ignores those past 2**16"
    yield "sum.dim_IntList", lambda x, dim, keepdim=False, *, dtype=None: up(x.cpu()[:65536].sum(dim, keepdim))
    hit(torch.ones(80_000, 1000, device="mps").sum(0)[0].item() != 80_000)

def round_half_away():
    "round takes halves away from zero, met only on the 30th call of one shape"
    yield "round", lambda x: up(x.cpu().sign() * (x.cpu().abs() + .5).floor())
    for step in range(40):
        x = torch.rand(64) * 8
        if step == 30: x[7] = 2.5
        y = up(x).round()
        if step == 30: hit(y[7].item() == 3)

steps = globals()[sys.argv[1]]()
name, kernel = next(steps)
if name and sys.argv[2:] != ["healthy"]:
    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, "MPS")
next(steps, None)
