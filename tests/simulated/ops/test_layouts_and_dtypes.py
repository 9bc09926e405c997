"""Sparse, quantized and float8 tensors, and tensors sent to other processes."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.nn.functional as F
from simulated.ops.comparing import assert_as_on_cpu, leaf

from torchport.core.errors import NotPortableError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DENSE = torch.tensor([[0.0, 1, 0, 0], [2, 0, 0, 3], [0, 0, 0, 0], [0, 4, 5, 0]])
FLOAT8 = torch.float8_e4m3fn


@pytest.mark.parametrize("profile", ["own", pytest.param("2.4", marks=pytest.mark.sim_mps(torch="2.4"))])
def test_sparse_coo(profile, runtime):
    def compute(dense, x):
        sparse = dense.to_sparse()
        doubled = sparse.clone().add_(sparse).coalesce()
        return torch.sparse.mm(sparse, x), doubled.values(), sparse.t() * 2, torch.hspmm(sparse.detach(), x.detach())

    def train(embedding, words):
        optimizer = torch.optim.SparseAdam(embedding.parameters(), lr=0.1)
        embedding(words).square().sum().backward()
        optimizer.step()
        return embedding.weight.detach()

    assert_as_on_cpu(compute, DENSE.clone().requires_grad_(), leaf(4, 2))
    assert_as_on_cpu(train, torch.nn.Embedding(5, 2, sparse=True), torch.tensor([1, 1, 3]))


CONVERSIONS = [
    lambda x: x.to_sparse_csr(),
    lambda x: x.to_sparse().to_sparse_csc(),
    lambda x: x.to_sparse(layout=torch.sparse_csr),
    lambda x: x.to_sparse_bsr((2, 2)),
]


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_compressed_layouts(convert, runtime):
    assert_as_on_cpu(lambda dense, x: (convert(dense), convert(dense) @ x, convert(dense).to_dense()), DENSE, DENSE.T)


def test_gradients_through_compressed_tensors(round_trips):
    def product(rows, columns, values, x):
        return torch.sparse_csr_tensor(rows, columns, values, (4, 4), device=x.device) @ x

    csr = DENSE.to_sparse_csr()
    assert_as_on_cpu(product, csr.crow_indices(), csr.col_indices(), leaf(5), leaf(4, 2))
    assert any("matmul" in what for what in round_trips())
    on_device = csr.to("mps").requires_grad_()
    (gradient,) = torch.autograd.grad(on_device.to_dense().sum(), on_device)
    assert gradient.is_mps and torch.equal(gradient.to_dense().cpu(), (DENSE != 0).float())


def test_a_compressed_tensor_behaves_like_a_tensor(runtime):
    host = DENSE.to_sparse_csr()
    csr = host.to("mps")
    assert (csr.device.type, csr.is_cpu, csr.layout, csr.shape) == ("mps", False, torch.sparse_csr, (4, 4))
    assert csr.to("mps") is csr and csr.half().is_mps and csr.crow_indices().is_mps and "nnz=5" in repr(csr)
    copied, back = copy.deepcopy(csr), csr.cpu()
    csr.values().mul_(2)
    assert torch.equal(torch.zeros(4, 4, device="mps").add_(csr).cpu(), DENSE * 2)
    assert all(torch.equal(each.to_dense().cpu(), DENSE) for each in (host, copied, back))
    assert type(back) is torch.Tensor and back.is_cpu
    torch.save(csr, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="mps")
    assert loaded.is_mps and torch.equal(loaded.to_dense().cpu(), DENSE * 2)


def test_a_compressed_tensor_follows_the_values_that_it_was_built_from(runtime):
    values = torch.ones(2, device="mps")
    csr = torch.sparse_csr_tensor(torch.arange(3, device="mps"), torch.arange(2, device="mps"), values, device="mps")
    values.mul_(3)
    assert csr.to_dense().tolist() == [[3, 0], [0, 3]]


def test_a_gradient_is_never_lost_in_silence(runtime):
    class Total(torch.autograd.Function):
        forward = staticmethod(lambda context, sparse: sparse.to_dense().sum())
        backward = staticmethod(lambda context, grad: grad.new_empty(0))

    with pytest.raises(NotPortableError, match="custom autograd Function"):
        Total.apply(DENSE.to_sparse_csr().to("mps").requires_grad_()).backward()


def test_quantized_and_nested_tensors(runtime):
    assert_as_on_cpu(lambda x: torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).dequantize(), torch.randn(9))
    assert_as_on_cpu(lambda x: torch.nested.as_nested_tensor([x, x[:1]]).relu().to_padded_tensor(0), leaf(3, 2))


@pytest.mark.sim_mps(torch="2.4", macos="13.6")
def test_bfloat16_before_macos_14(runtime):
    def train(layer, x):
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        layer.to(torch.bfloat16)
        layer(x.bfloat16()).sum().backward()
        optimizer.step()
        assert layer.weight.dtype == torch.bfloat16
        return layer.weight.detach().float()

    assert_as_on_cpu(train, torch.nn.Linear(3, 2), torch.randn(4, 3))


@pytest.mark.parametrize("dtype", [FLOAT8, torch.float8_e5m2])
def test_every_float8_value_is_cast_on_the_device(dtype, round_trips):
    weights = torch.arange(256, dtype=torch.uint8).view(dtype).view(16, 16)
    placed = weights.to("mps")
    for cast in (lambda x: x.to(torch.float32), lambda x: x.T.half(), lambda x: x[3].bfloat16()):
        torch.testing.assert_close(cast(placed).cpu(), cast(weights), rtol=0, atol=0, equal_nan=True)
    assert round_trips() == []


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.byte().view(FLOAT8).float(),
        lambda x: torch.empty_like(x).copy_(x.byte().view(FLOAT8)),
        lambda x: torch.zeros(3, dtype=FLOAT8, device=x.device).float(),
        lambda x: torch.cat([x.to(FLOAT8)] * 2).float(),
        lambda x: F.embedding(x[0].long(), x.to(FLOAT8)).float(),
    ],
)
def test_each_way_to_meet_float8_first(use, runtime):
    assert_as_on_cpu(use, DENSE, tolerance=0)


def test_wrapped_casts_still_suit_lazy_modules(runtime):
    assert torch.nn.LazyLinear(2).half().float().to("mps")(torch.ones(1, 3, device="mps")).shape == (1, 2)


def test_another_process_gets_a_copy_and_the_report_says_so(runtime):
    tensor = DENSE.to("mps")[1:, 1]
    received = pickle.loads(ForkingPickler.dumps(tensor))
    assert received.is_mps and received.tolist() == tensor.tolist()
    assert [each["grade"] for each in runtime.events.as_json()["substitutions"] if "shared" in each["what"]] == [
        "differs"
    ]
    layer = torch.nn.Linear(2, 2).to("mps").share_memory()
    with pytest.warns(RuntimeWarning, match="gets a copy"):
        assert torch.equal(pickle.loads(ForkingPickler.dumps(layer)).weight, layer.weight)


def test_a_compressed_parameter_keeps_its_identity_both_ways(runtime):
    module = torch.nn.Module()
    module.matrix = parameter = torch.nn.Parameter(DENSE.to_sparse_csr())
    module.to("mps")
    assert module.matrix is parameter and parameter.is_mps
    (parameter @ torch.ones(4, 2, device="mps")).sum().backward()
    module.cpu()
    assert module.matrix is parameter and type(parameter) is torch.nn.Parameter and parameter.grad.is_cpu
    assert torch.equal(parameter.detach().to_dense(), DENSE) and parameter.grad.to_dense()[0, 1] == 2
