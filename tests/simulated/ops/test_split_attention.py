"""Large attention under `run`. A Mac with 16 MB makes calls of over 65,536 scores large."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torchport
from torchport.compat import private_names

pytestmark = pytest.mark.sim_mps(memory="16MB")
attend = F.scaled_dot_product_attention
QUERIES, KEYS = 300, 260
FUSES = torch.__version__ >= "2.13"


def rows(runtime):
    return [row["what"] for row in runtime.events.as_json()["substitutions"] if row["code"] == "split-attention"]


def operands(query=(2, 4), key=(2, 4), value=None, size=8, dtype=torch.float32):
    shapes = (*query, QUERIES, size), (*key, KEYS, size), (*(value or key), KEYS, size)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def with_gradients(function, tensors, device):
    leaves = [each.detach().to(device).requires_grad_(each.is_floating_point()) for each in tensors]
    output = function(*leaves)
    grad = torch.linspace(-1, 1, output.numel()).view(output.shape).to(output)
    gradients = torch.autograd.grad(output, [each for each in leaves if each.requires_grad], grad)
    return [each.detach().cpu() for each in (output, *gradients)]


def assert_as_on_cpu(function, tensors, on_device=None, tolerance=2e-4):
    actual, expected = with_gradients(on_device or function, tensors, "mps"), with_gradients(function, tensors, "cpu")
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def hiding_a_row():
    mask = torch.rand(2, 1, QUERIES, KEYS) > 0.3
    mask[0, 0, 7] = False
    return mask


CALLS = {
    "plain": lambda: (operands(), {}),
    "causal": lambda: (operands(), {"is_causal": True, "scale": 0.5}),
    "causal, with fewer queries": lambda: (
        [each[:, :, :90] if not n else each for n, each in enumerate(operands())],
        {"is_causal": True},
    ),
    "boolean mask": lambda: ([*operands(), hiding_a_row()], {}),
    "padding mask": lambda: ([*operands(), torch.rand(2, 1, 1, KEYS) > 0.3], {}),
    "learned bias": lambda: ([*operands(), torch.randn(4, QUERIES, KEYS)], {}),
    "bias of two dimensions": lambda: ([*operands(), torch.randn(1, KEYS)], {}),
    "grouped": lambda: ([*operands((2, 6), (2, 2)), torch.randn(6, 1, KEYS)], {"enable_gqa": True}),
    "grouped and causal": lambda: (operands((1, 4), (1, 1)), {"enable_gqa": True, "is_causal": True}),
    "grouped unequally": lambda: (operands((1, 6), (1, 2), (1, 3)), {"enable_gqa": True}),
    "fused head size": lambda: (operands((1, 4), (1, 2), size=32), {"enable_gqa": True, "is_causal": True}),
    "shared keys": lambda: (operands((2, 2), (1, 1)), {}),
    "shared queries": lambda: (operands((1, 2), (2, 2)), {}),
    "two dimensions": lambda: (operands((), ()), {}),
    "five dimensions": lambda: (operands((2, 1, 2), (2, 1, 2)), {}),
    "many short sequences": lambda: ([torch.randn(70, 3, 20, 4) for _ in range(3)], {}),
    "permuted": lambda: ([torch.randn(2, QUERIES, 2, 8).transpose(1, 2) for _ in range(3)], {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_the_cpus(runtime, name):
    tensors, options = CALLS[name]()
    assert_as_on_cpu(lambda *each: attend(*each, **options), tensors)
    assert "large attention's gradients" in rows(runtime)
    with torch.inference_mode():
        actual = attend(*(each.to("mps") for each in tensors), **options)
    torch.testing.assert_close(actual.cpu(), attend(*tensors, **options), atol=2e-4, rtol=2e-4)


def too_long():
    return torch.randn(1, 1, 2048, 8, device="mps", requires_grad=True)  # 16 MB of scores


@pytest.mark.parametrize("needs_grad", [False, True])
def test_the_bare_simulator_refuses_what_run_computes(needs_grad):
    def step():
        with torch.set_grad_enabled(needs_grad):
            output = attend(data, data, data, is_causal=True)
        return torch.autograd.grad(output.sum(), data)[0] if needs_grad else output

    data = too_long()
    if needs_grad or torch.__version__ < "2.16":
        with pytest.raises(RuntimeError, match="Invalid buffer size"):
            step()
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert step().isfinite().all()


def test_nothing_of_the_scores_size_is_saved(runtime):
    data, saved = too_long(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.numel()) or each, lambda each: each):
        attend(data, data, data, dropout_p=0.1)
    assert 0 < sum(saved) < 4 * data.numel()


def test_small_and_fused_calls_are_left_alone(runtime):
    small = torch.randn(1, 2, 100, 8, device="mps", requires_grad=True)
    attend(small, small, small).sum().backward()
    assert rows(runtime) == []
    fused = torch.randn(1, 1, 2048, 32, device="mps")
    attend(fused, fused, fused)
    assert rows(runtime) == ([] if FUSES else ["large attention"])


@pytest.mark.sim_mps(memory="16MB", torch="2.9")
def test_the_device_is_asked_what_it_fuses(runtime):
    data = torch.randn(1, 1, 2048, 32)
    torch.testing.assert_close(attend(*[data.to("mps")] * 3).cpu(), attend(data, data, data))


def test_dropout_has_one_mask_for_both_passes(runtime):
    """With the identity as values, the result is the weights after dropout."""
    query, key, _ = (each.to("mps").requires_grad_() for each in operands((1, 2), (1, 2)))
    identity = torch.eye(KEYS, device="mps").expand(1, 2, KEYS, KEYS)
    dropped = attend(query, key, identity, dropout_p=0.25)
    kept = (dropped != 0).detach()
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert not torch.equal(kept[0, 0], kept[0, 1])
    assert not torch.equal(kept, attend(query, key, identity, dropout_p=0.25) != 0)
    expected, grad = (query @ key.mT / 8**0.5).softmax(-1) * kept / 0.75, torch.randn_like(dropped)
    torch.testing.assert_close(dropped, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, (query, key), grad) for each in (dropped, expected)))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(runtime, use_reentrant):
    def gradient(run):
        torch.manual_seed(1)
        data.grad = None
        run(lambda x: attend(x, x, x, dropout_p=0.5).square(), data).sum().backward()
        return data.grad

    data = torch.randn(1, 1, QUERIES, 8, device="mps", requires_grad=True)
    recomputed = gradient(lambda function, x: checkpoint(function, x, use_reentrant=use_reentrant))
    torch.testing.assert_close(recomputed, gradient(lambda function, x: function(x)))


def test_autocast(on_mps):
    tensors = operands()
    leaves = [each.cuda().requires_grad_() for each in tensors]
    with torch.autocast("cuda", torch.bfloat16):
        output = attend(*leaves)
        output.sum().backward()
    assert (output.dtype, leaves[0].grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(output.float().cpu(), attend(*tensors), atol=0.02, rtol=0.02)


def test_multihead_attention(runtime):
    layer, padding = torch.nn.MultiheadAttention(8, 2, batch_first=True), torch.arange(1500)[None] > 1400

    def run(x):
        return layer.to(x.device)(x, x, x, padding.to(x.device), need_weights=False)[0]

    assert_as_on_cpu(run, [torch.randn(1, 1500, 8)])


def test_second_derivatives_and_transforms(runtime):
    def penalty(query, key, value):
        (slope,) = torch.autograd.grad(math(query, key, value).square().sum(), query, create_graph=True)
        return slope

    def math(query, key, value):
        return attend(query, key, value) if query.is_mps else (query @ key.mT / 8**0.5).softmax(-1) @ value

    tensors = operands((1, 1), (1, 1))
    assert_as_on_cpu(penalty, tensors)
    slope = torch.func.grad(lambda *each: math(*each).square().sum())
    torch.testing.assert_close(slope(*(each.to("mps") for each in tensors)).cpu(), slope(*tensors))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(runtime, dynamic):
    def function(x):
        return attend(x * 2, x, x, is_causal=True).tanh()

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for length in (20, 2048):
        assert_as_on_cpu(function, [torch.randn(1, 1, length, 8)], compiled)
    with torch.inference_mode():
        assert compiled(too_long()).isfinite().all()


def test_compiled_graphs_are_cached_apart_from_plain_pythons():
    before = torch.compiler.config.cache_key_tag
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert torch.compiler.config.cache_key_tag != before
    assert torch.compiler.config.cache_key_tag == before


def test_an_exported_program_keeps_torchs_own_ops(runtime):
    class Model(torch.nn.Module):
        def forward(self, x):
            return attend(x, x, x)

    program = torch.export.export(Model(), (too_long().detach(),))
    assert "torchport" not in program.graph_module.code
    assert program.module()(too_long().detach()).isfinite().all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda q, k, v: (q, k.half(), v),
        lambda q, k, v: (q, k[..., :4], v),
        lambda q, k, v: (q, k[:, :3], v[:, :3]),
        lambda q, k, v: (q, k, v, q.new_zeros(7, 7)),
        lambda q, k, v: (q, k, v, torch.zeros(QUERIES, KEYS)),
    ],
)
def test_a_wrong_call_fails(runtime, spoil):
    with pytest.raises(RuntimeError):
        attend(*spoil(*(each.to("mps").requires_grad_() for each in operands())))
    assert rows(runtime) == []


@pytest.mark.parametrize(
    "value_heads", [pytest.param(2, marks=pytest.mark.sim_mps(torch="2.6")), pytest.param(3, id="unequal")]
)
def test_small_grouped_calls_that_would_abort(runtime, value_heads):
    tensors = [torch.randn(1, heads, 5, 16) for heads in (6, 2, value_heads)]
    actual = attend(*(each.to("mps") for each in tensors), enable_gqa=True)
    torch.testing.assert_close(actual.cpu(), attend(*tensors, enable_gqa=True))


def test_blocks_serve_a_torch_whose_fused_kernels_cannot_be_called(monkeypatch):
    monkeypatch.delitem(vars(private_names), "DispatchKeySet", raising=False)
    monkeypatch.delattr(torch._C, "DispatchKeySet")
    tensors = operands((1, 2), (1, 2), size=32)
    with torchport.enable("mps", written_for="mps", quiet=True):
        assert_as_on_cpu(attend, tensors)
