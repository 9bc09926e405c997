"""Each program gives on the device exactly what it gives on the CPU, with its gradients."""

import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

F64 = torch.float64


def assign_scalar(x):
    y = x.clone()
    y[0] = 1.1
    y[y > 0.5] = 0.3
    return y


def write_through_views(x):
    y = x.clone()
    y.t()[1:].mul_(3)
    y.view(-1)[::2] += 1
    return y


def change_shape_in_place(x):
    return x.clone().t_().unsqueeze_(0)[0, 1]


def grow_out(x):
    out = x.new_empty(0)
    torch.add(x.detach(), 1, out=out)
    return out * x


def add_double_to_single(x):
    single = torch.ones(3, 4, device=x.device)
    single[1:].add_(x[1:])
    single[0] = x[0]
    return single


def flip_bits(x):
    y = x.detach().clone()
    y.view(torch.int64).bitwise_xor_(1)
    return y * x


def packed(x):
    sequence = nn.utils.rnn.pack_padded_sequence(x[..., None], [3, 2, 2, 1])
    assert sequence.batch_sizes.device.type == "cpu"
    return nn.utils.rnn.pad_packed_sequence(sequence)[0]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x * x).float()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        assert grad.device == x.device
        return 2 * x * grad + torch.zeros(x.shape, dtype=x.dtype, device=x.device)


PROGRAMS = {
    "down": lambda x: x.float() * 2,
    "down and up": lambda x: x.float().double().exp().float(),
    "where": lambda x: torch.where(x > 0.5, x, 0.1),
    "cumprod": lambda x: x.cumprod(1),
    "sum": lambda x: x.float().sum(0, dtype=F64),
    "torch.cumsum": lambda x: torch.cumsum(x.float(), 0, dtype=F64),
    "softmax": lambda x: F.softmax(x.float(), 1, dtype=F64),
    "positional dtype": lambda x: x.float().log_softmax(1, F64),
    "norm": lambda x: x.detach().float().norm(2, dtype=F64) + torch.linalg.norm(x.float(), dtype=F64),
    "float_power": lambda x: torch.float_power(x.float(), 2),
    "cdouble": lambda x: (x.float().cdouble() * (1 + 2j)).conj().mul(1j).imag,
    "complex svd": lambda x: torch.linalg.pinv(torch.complex(x, x.cos())).abs(),
    "type_as": lambda x: x.float().type_as(x),
    "new": lambda x: x * x.new([1.1]) + x.new_tensor([0.1]) + x.new_ones(4) + x.new(2).fill_(0.1).sum(),
    "list of scalars": lambda x: x * torch.tensor([x.detach()[0, 0], x.detach()[1, 1]]).sum().item(),
    "with singles": lambda x: x * torch.arange(4.0, device=x.device),
    "host indices": lambda x: x[torch.tensor([2, 0])],
    "host scalar": lambda x: x.float().sum() * torch.tensor(np.float64(0.1)) + x.argmax() / torch.tensor(3, dtype=F64),
    "to host and back": lambda x: x.float().to("cpu", F64).to(x.device),
    "sparse": lambda x: x.to_sparse().float().to_dense() + torch.sparse.mm(x.to_sparse(), x.t()).sum(),
    "compressed": lambda x: x.to_sparse_csr() @ x.t() + x.to_sparse(layout=torch.sparse_csc).to_dense().sum(),
    "svd": lambda x: torch.linalg.svd(x).S + torch.svd(x).S,
    "renorm": lambda x: x.renorm(2, 0, 0.5),
    "custom function": Square.apply,
    "checkpoint": lambda x: checkpoint(
        lambda y: F.linear(y.double(), y.double()).float(), x.float(), use_reentrant=False
    ),
    "attention": lambda x: F.multi_head_attention_forward(
        *[x[None]] * 3, 4, 2, x.repeat(4, 1), None, None, None, False, 0.0, x.t() @ x, None, need_weights=False
    )[0],
    "torch.func": lambda x: torch.func.vmap(torch.func.grad(lambda row: torch.where(row > 0.5, row, 0.1).prod()))(x),
    **{
        each.__name__: each
        for each in (assign_scalar, write_through_views, change_shape_in_place, grow_out, add_double_to_single)
        + (flip_bits, packed)
    },
}


def values(*shape):
    return torch.rand(*shape, dtype=F64, generator=torch.Generator().manual_seed(0))


def assert_same(actual, expected):
    assert actual.is_cuda
    assert actual.dtype in (F64, torch.complex128) or type(actual) is torch.Tensor
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("name", PROGRAMS)
def test_result_and_gradient_equal_the_cpus(name):
    host, device = values(3, 4).requires_grad_(), values(3, 4).cuda().requires_grad_()
    expected, actual = PROGRAMS[name](host), PROGRAMS[name](device)
    assert_same(actual, expected)
    expected.sum().backward()
    actual.sum().backward()
    assert_same(device.grad, host.grad)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "torch.func"])
def test_result_in_inference_mode(name):
    host, device = values(3, 4), values(3, 4).cuda()
    with torch.inference_mode():
        assert_same(PROGRAMS[name](device), PROGRAMS[name](host))


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.Linear(3, 2), (2, 2, 3)),
        (lambda: nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.MaxPool2d(2)), (2, 1, 3, 3)),
        (lambda: nn.LSTM(2, 3, 2, proj_size=2), (2, 1, 2)),
        (lambda: nn.GRU(2, 2), (2, 1, 2)),
        (lambda: nn.RMSNorm(3), (2, 3)),
    ],
)
def test_gradcheck_to_second_order(make, shape):
    model, x = make().double().cuda(), values(*shape).cuda().requires_grad_()

    def run(x):
        return model(x)[0]

    assert torch.autograd.gradcheck(run, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, x)


def test_backward_through_doubles_that_have_all_died():
    x = torch.ones(3, device="cuda", requires_grad=True)
    (x.double() + 1).float().sum().backward()
    assert type(x.grad) is torch.Tensor and x.grad.tolist() == [1, 1, 1]


def test_changing_a_saved_tensor_is_noticed():
    y = values(3).cuda().requires_grad_().exp()
    y[:1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    "mix",
    [
        lambda device, host: device + host,
        lambda device, host: host.float() @ device.float(),
        lambda device, host: torch.cat([device, host]),
        lambda device, host: host.add_(device),
        lambda device, host: host.sum().add_(device.sum()),
        lambda device, host: torch.exp(device, out=host),
    ],
)
def test_mixing_with_a_host_tensor_fails(mix):
    with pytest.raises(RuntimeError, match="(?i)device|mps"):
        mix(values(3).cuda(), values(3))


def test_moving_copies():
    host = torch.zeros(2, dtype=F64)
    device = host.cuda()
    back = device.cpu()
    device += 1
    assert (host.tolist(), back.tolist(), device.tolist()) == ([0, 0], [0, 0], [1, 1])
    assert type(back) is torch.Tensor and device.cuda() is device and device.double() is device


def test_threads_need_no_preparation():
    x, results = values(4).cuda().requires_grad_(), []

    def work():
        for _ in range(20):
            loss = torch.where(x > 0.5, x, 0.0).float().sum(dtype=F64).float()
            results.append(torch.autograd.grad(loss, x)[0].tolist())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [(values(4) > 0.5).double().tolist()] * 80


def test_default_dtype():
    torch.set_default_dtype(F64)
    counts = torch.arange(1, 4, device="cuda")
    for make in (lambda n: n / 3, lambda n: n * 0.1, torch.sqrt, lambda n: n.log(), torch.special.expit, torch.fft.fft):
        assert_same(make(counts), make(counts.cpu()))
    with torch.device("cuda"):
        assert_same(torch.tensor([0.1]), torch.tensor([0.1], device="cpu"))
        assert nn.Linear(2, 2)(torch.randn(2)).dtype == F64


def test_random_doubles_follow_the_devices_generator():
    def draw():
        x = torch.randn(50, dtype=F64, device="cuda")
        return torch.cat([x, torch.rand_like(x), F.dropout(x), x.clone().uniform_()]).tolist()

    torch.manual_seed(1)
    host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    assert first != second and torch.equal(torch.get_rng_state(), host_state)
    torch.cuda.set_rng_state(state)
    assert draw() == first


def test_random_doubles_follow_a_given_generator():
    def draw(seed):
        return torch.rand(20000, dtype=F64, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))

    assert torch.equal(draw(0), draw(0)) and not torch.equal(draw(0), draw(1))
    assert abs(draw(0).mean() - 0.5) < 0.01 and (draw(0).float() != draw(0)).all()


def test_lstm_dropout_has_the_gradient_of_its_own_masks():
    lstm = nn.LSTM(2, 2, 2, dropout=0.5).double().cuda()

    def run(x):
        torch.manual_seed(0)
        return lstm(x)[0]

    assert torch.autograd.gradcheck(run, values(3, 1, 2).cuda().requires_grad_())
