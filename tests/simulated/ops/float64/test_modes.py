"""The three modes, what they report, and what they leave alone."""

import gc
import io
import sys

import numpy as np
import pytest
import torch

import torchport
from torchport.ops.dtypes.float64.triggers import WIDENING

F64 = torch.float64


def ones():
    return torch.ones(2, device="cuda")


def load(zipped):
    file = io.BytesIO()
    torch.save(torch.ones(2, dtype=F64), file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    return torch.load(file, map_location="cuda", weights_only=zipped)  # torch 2.16 refuses the old format otherwise


def by_default():
    torch.set_default_dtype(F64)
    return torch.ones(2, dtype=torch.int64, device="cuda") / 1


WAYS_IN = {
    "cuda": lambda: torch.from_numpy(np.ones(2)).cuda(),
    "factory": lambda: torch.ones(2, dtype=F64, device="cuda"),
    "like": lambda: torch.ones_like(ones(), dtype=F64),
    "data": lambda: torch.tensor([1, 1], dtype=F64, device="cuda"),
    "array": lambda: torch.as_tensor(np.ones(2), device="cuda"),
    "random": lambda: torch.rand(2, dtype=F64, device="cuda").fill_(1),
    "double": lambda: ones().double(),
    "to": lambda: ones().to(F64),
    "type": lambda: ones().type(torch.cuda.DoubleTensor),
    "legacy": lambda: torch.cuda.DoubleTensor([1, 1]),
    "reduction": lambda: ones().cumprod(0, dtype=F64),
    "promotion": lambda: ones().long() * torch.tensor(1, dtype=F64),
    "module": lambda: torch.nn.LayerNorm(2).double().cuda().weight.data,
    "load": lambda: load(zipped=True),
    "old load": lambda: load(zipped=False),
    "default": by_default,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_exact_keeps_the_dtype_and_reports_time(way, recorded):
    x = WAYS_IN[way]()
    assert (x.dtype, x.is_cuda, x.tolist()) == (F64, True, [1, 1])
    assert recorded()["grade"] == "slower" and recorded()["file"] == __file__ and recorded()["seconds"] > 0


@pytest.mark.parametrize("policy", ["demote"])
@pytest.mark.parametrize("way", WAYS_IN)
def test_demote_gives_plain_singles(way, recorded):
    x = WAYS_IN[way]()
    assert (type(x), x.dtype, x.is_cuda, x.tolist()) == (torch.Tensor, torch.float32, True, [1, 1])
    assert recorded()["grade"] == "differs" and recorded()["file"] == __file__


@pytest.mark.parametrize("policy", ["error"])
@pytest.mark.parametrize("way", WAYS_IN)
def test_error_names_the_line(way):
    with pytest.raises(torchport.TorchportError, match=r"no float64.*test_modes.py:\d+.*--float64 exact"):
        WAYS_IN[way]()


@pytest.mark.parametrize("policy", ["demote"])
def test_demote_reports_each_line(recorded):
    first = sys._getframe().f_lineno + 1
    ones().double()
    assert ones().cdouble().dtype == torch.complex64
    assert [each["line"] for each in recorded()["lines"]] == [first, first + 1]


@pytest.mark.parametrize("policy", ["exact", "demote"])
def test_gradient_reaches_a_double_on_the_host():
    x = torch.ones(2, dtype=F64, requires_grad=True)
    (x.cuda() * 3).sum().backward()
    assert x.grad.dtype == F64 and x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("policy", ["exact", "demote", "error"])
def test_doubles_on_the_host_are_always_allowed():
    x = ones().to("cpu", F64)
    assert (type(x), x.dtype, x.sum(dtype=F64).item()) == (torch.Tensor, F64, 2)


def test_other_errors_pass_unchanged():
    with pytest.raises(IndexError, match="Dimension out of range"):
        ones().sum(3, dtype=F64)
    with pytest.raises(TypeError, match=r"sum\(\)"):
        ones().sum("a", "b", "c")
    torch.tensor(1, dtype=F64)
    with pytest.raises(TypeError, match="unsupported operand"):
        ones() + None


def modes_in_backward():
    seen, x = [], ones().requires_grad_()
    x.register_hook(lambda _: seen.append(torch._C._len_torch_dispatch_stack()))
    x.sum().backward()
    return seen[0]


def test_no_mode_is_on_for_singles():
    gc.collect()
    buffer = ones().double()
    assert torch._C._len_torch_dispatch_stack() == modes_in_backward() == 0
    loss = (ones().requires_grad_() * buffer).sum()
    assert (torch._C._len_torch_dispatch_stack(), modes_in_backward()) == (0, 1)
    del loss
    assert modes_in_backward() == 0


def test_doubles_outlive_disable():
    x = ones().double().requires_grad_()
    torchport.disable()
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [2, 1] and "data" not in vars(torch.Tensor)


def reductions(x):
    return torch.sum(x) + x.mean() + torch.softmax(x, 0).cumsum(0) + torch.linalg.norm(x) + torch.norm(x) * 2


@pytest.mark.parametrize("watching_promotion", [False, True])
def test_wrapped_functions_still_script_and_compile(watching_promotion):
    if watching_promotion:
        ones().double()
        by_default()
        torch.set_default_dtype(torch.float32)
    torch.compiler.reset()
    for converted in (torch.jit.script(reductions), torch.compile(reductions, fullgraph=True, backend="eager")):
        assert converted(ones()).tolist() == reductions(ones()).tolist()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_functions_take_and_make_doubles(backend):
    def function(x):
        return torch.where(x > 0, x.double() / 3, 0.1).sum()

    for x in (ones(), ones().double()):
        torch.compiler.reset()
        assert torch.compile(function, backend=backend)(x).item() == 2 / 3


@pytest.mark.parametrize("policy", ["exact", "demote"])
def test_verify_runs_alongside():
    with torchport.verify() as session:
        model = torch.nn.Linear(2, 2).cuda()
        model(ones()).double().cumprod(0).float().sum().backward()
    assert not session.findings and model.weight.grad.shape == (2, 2)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_every_public_function_with_a_dtype_is_watched():
    takes_dtype = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if {each.name for each in schema.arguments} & {"dtype", "device"} == {"dtype"}
    }
    owners = {torch: "", torch.Tensor: "", torch.linalg: "linalg_", torch.special: "special_"}
    # These cannot make a double out of other dtypes, or are watched elsewhere.
    exempt = {"cumprod_", "cumsum_", "native_norm", "norm", "to", "to_mkldnn", "view", "view_copy"}
    for owner, prefix in owners.items():
        public = {name for name in dir(owner) if prefix + name in takes_dtype and not name.startswith(("_", "quant"))}
        assert public - exempt <= set(dict(WIDENING)[owner])
