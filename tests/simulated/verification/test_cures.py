"""A remembered cure gives what a right kernel would, and touches nothing else."""

import warnings

import pytest
import torch
from broken_kernels import altered, kernel

import torchport
from torchport.core.runtime import Runtime
from torchport.verification.checking import check
from torchport.verification.healing import store
from torchport.verification.healing.store import Cure

aten = torch.ops.aten


def remember(op, cure, *only, **changes):
    store.remember(store.this_machine("mps")._replace(**changes), Cure(op, cure, only))


def arithmetic(device, dtype):
    base = (torch.arange(1, 13).view(3, 4) * 1000).to(dtype).to(device)
    views = base, base.t(), base[1:, 1], base[2, 2]
    results = [each * scalar for each in views for scalar in (1e-8, 2.5, 2, torch.tensor([9.0, 0.5])[1])]
    results += [torch.add(each, 3, alpha=2) for each in views]
    return [*results, base.t()[1:].mul_(2), base]


@pytest.mark.parametrize("cure", list(store.CURES))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32])
def test_each_cure_with_python_scalars_and_half_precision(cure, dtype, later_run):
    for op in ("aten::mul.Tensor", "aten::mul_.Tensor", "aten::add.Tensor"):
        remember(op, cure)
    with later_run() as runtime:
        cured = [each.cpu() for each in arithmetic("mps", dtype)]
    torch.testing.assert_close(cured, arithmetic("cpu", dtype), atol=0, rtol=1e-6)
    assert len(runtime.events.as_json()["substitutions"]) == (0 if cure == "blocking" else 3)


@pytest.mark.parametrize("cure", ["contiguous", "decomposition", "cpu"])
def test_gradients_and_running_statistics_survive_a_cure(cure, later_run):
    for op in ("native_batch_norm", "native_batch_norm_backward", "native_layer_norm", "tanh", "copy_", "_to_copy"):
        remember(f"aten::{op}", cure)

    def step(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Tanh(), torch.nn.LayerNorm(4)).to(device)
        x = torch.randn(4, 9).to(device).t().requires_grad_()
        model(x).exp().sum().backward()
        return [each.cpu() for each in (x.grad, model[0].weight.grad, model[0].running_var)]

    with later_run():
        cured = step("mps")
    torch.testing.assert_close(cured, step("cpu"), atol=1e-4, rtol=1e-4)


def test_a_random_op_on_the_cpu_follows_the_devices_seed(later_run):
    remember("aten::normal_", "cpu")
    with later_run():
        draws = []
        for seed in (1, 1, 2):
            torch.manual_seed(seed)
            before = torch.get_rng_state()
            draws.append([torch.empty(8, device="mps").normal_().tolist() for _ in range(2)])
            assert torch.equal(before, torch.get_rng_state())
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_a_random_op_on_the_cpu_keeps_cudas_numbers():
    def draws():
        with torchport.enable("mps", written_for="cuda", rng="cuda", quiet=True):
            torch.manual_seed(1)
            generators = None, torch.Generator("cuda").manual_seed(2), None
            drawn = [torch.empty(8, device="cuda").normal_(generator=each).cpu() for each in generators]
            return drawn, [row["what"] for row in Runtime.active.events.as_json()["substitutions"]]

    expected, _ = draws()
    remember("aten::normal_", "cpu")
    cured, rows = draws()
    torch.testing.assert_close(cured, expected)
    assert any("normal_" in each for each in rows)


@pytest.mark.parametrize("difference", [{"chip": "Apple M9"}, {"torch": "1.0"}, {"os": "macOS 1"}])
def test_another_machines_cure_is_not_applied(difference, later_run):
    remember("aten::abs", "cpu", **difference)
    with later_run() as runtime:
        assert torch.tensor([-2.0], device="mps").abs().item() == 2
    assert runtime.events.as_json()["substitutions"] == []


def test_a_cure_keeps_to_its_scope_and_leaves_no_mode_on(later_run):
    remember("aten::abs", "cpu", "not-float32")
    with later_run() as runtime:
        assert torch._C._len_torch_dispatch_stack() == 0
        for number in (-2.0, -2):
            assert torch.tensor([number], device="mps").abs().item() == 2
    assert [each["count"] for each in runtime.events.as_json()["substitutions"]] == [1]


def test_verify_without_heal_sees_the_device_uncured(later_run):
    with altered(aten.cos.default, lambda result, *_: result + 1):
        with torchport.verify(heal=True, quiet=True) as healing:
            assert [torch.zeros(2, device="mps").cos().tolist() for _ in range(2)] == [[1, 1]] * 2
        with later_run(verify="all") as runtime:
            torch.zeros(2, device="mps").cos()
    assert [each["count"] for each in healing.findings] == [1]
    assert [each["cure"] for each in runtime.events.findings] == [None]


def test_healing_puts_back_a_changed_argument():
    source = torch.ones(4, device="mps")
    with altered(aten.cos.default, lambda result, x: (x.zero_(), result)[1]), torchport.verify(heal=True, quiet=True):
        source.cos()
    assert source.tolist() == [1] * 4


def test_what_cannot_be_healed_is_said(monkeypatch, capsys):
    monkeypatch.setattr(check, "MAX_BYTES", 2**10)
    large = torch.ones(999, device="mps")
    with kernel(aten.neg_.default, lambda tensor: tensor), torchport.verify(heal=True) as verification:
        large.neg_()  # too large to copy, and its input is gone by the time it is judged
        assert large.neg_().tolist() == [-1] * 999
    assert [each.healed for each in verification.findings] == [False] and "NOT HEALED" in capsys.readouterr().err


def test_a_cure_stays_on_top_of_kernels_and_ops_that_the_program_registers(later_run):
    remember("aten::cos", "cpu")
    remember("latecomer::double", "cpu")
    zeros = torch.zeros(2, device="mps")
    with later_run():
        with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("cos", lambda x: x, "MPS")
            assert zeros.cos().tolist() == [1, 1]
        with torch.library._scoped_library("latecomer", "DEF") as library:
            library.define("double(Tensor x) -> Tensor")
            library.impl("double", lambda x: x * 3, "MPS")
            library.impl("double", lambda x: x * 2, "CPU")
            assert torch.ops.latecomer.double(zeros.cos()).tolist() == [2, 2]
