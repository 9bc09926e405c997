"""A branch on the device goes the same way in eager, compiled and scripted code."""

import io

import pytest
import torch
from torch import nn

import torchport
from torchport.core.runtime import Runtime

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def by_type(x):
    return x + 1 if x.device.type == "cuda" else x - 1


def by_flag(x):
    return x + 1 if x.is_cuda and not x.is_mps and not x.is_cpu else x - 1


def by_equality(x):
    device = x.device
    return torch.ones(1, device=device) + x if device == torch.device("cuda:0") else x - 1


def by_presence(x):
    present = torch.cuda.is_available() and torch.cuda.device_count() == 1 and not torch.backends.mps.is_available()
    return x + 1 if present and torch.accelerator.current_accelerator().type == "cuda" else x - 1


def by_version(x):
    return x + 1 if torch.version.cuda else x - 1


def by_legacy_name(x):
    return x + 1 if x.type() == "torch.cuda.FloatTensor" and x.get_device() == 0 else x - 1


def by_legacy_class(x):
    return x + 1 if isinstance(x, torch.cuda.FloatTensor) else x - 1


@pytest.mark.parametrize(
    "branch", [by_type, by_flag, by_equality, by_presence, by_version, by_legacy_name, by_legacy_class]
)
def test_compiled(target, branch):
    torch.compiler.reset()
    compiled = torch.compile(branch, backend="aot_eager", fullgraph=True)
    assert compiled(torch.zeros(1).cuda()).item() == 1
    assert compiled(torch.zeros(1)).item() == branch(torch.zeros(1)).item()


@pytest.mark.parametrize("branch", [by_type, by_flag, by_equality])
def test_scripted(target, branch):
    scripted = torch.jit.script(branch)
    for _ in range(3):  # the executor optimizes after the first runs
        assert [scripted(x).item() for x in (torch.zeros(1).cuda(), torch.zeros(1))] == [1, -1]


def test_default_compiler_backend_gives_the_right_gradient(on_mps):
    torch.compiler.reset()
    x = torch.ones(3, device="cuda", requires_grad=True)
    torch.compile(lambda t: (t * 2).sin().sum())(x).backward()
    assert torch.allclose(x.grad.cpu(), 2 * torch.full((3,), 2.0).cos())


def compile_while_inductor_raises(monkeypatch, error):
    def fail(*args, **kwargs):
        raise error

    torch.compiler.reset()
    monkeypatch.setattr(torch._TorchCompileInductorWrapper, "__call__", fail)
    with torchport.enable("mps", written_for="cuda", quiet=True):
        result = torch.compile(lambda t: t * 2 + 1)(torch.ones(2, device="cuda"))
        return result.tolist(), Runtime.active.events.as_json()["substitutions"]


@pytest.mark.parametrize("kind", ["InductorError", "LoweringException", "SyntaxError"])
def test_a_graph_that_inductor_cannot_build_runs_op_by_op(monkeypatch, kind):
    from torch._inductor import exc

    arguments = {"InductorError": (ValueError(), None), "LoweringException": (ValueError(), "mul", [], {})}
    error = type("Subclass", (getattr(exc, kind, SyntaxError),), {})(*arguments.get(kind, ()))
    values, rows = compile_while_inductor_raises(monkeypatch, error)
    assert values == [3, 3]
    assert [(row["grade"], row["count"]) for row in rows if row["code"] == "inductor-fallback"] == [("slower", 1)]


def test_other_errors_of_the_compiler_are_raised(monkeypatch):
    with pytest.raises(RuntimeError, match="only its name"):
        compile_while_inductor_raises(monkeypatch, type("InductorError", (Exception,), {})("only its name is torch's"))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x.cuda() * self.weight + torch.ones(1, device="cuda") if x.is_cuda else x - 1


def test_saved_script_needs_no_torchport():
    with torchport.enable("mps", written_for="cuda", quiet=True):
        torch.jit.save(torch.jit.script(Branching().cuda()), file := io.BytesIO())
        again = torch.jit.load(io.BytesIO(file.getvalue()))
        assert again.weight.is_cuda and again(torch.ones(1).cuda()).item() == 2
    plain = torch.jit._serialization.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert "torchport" not in str(plain.graph) and "mps" not in str(plain.graph)
    assert plain(torch.ones(1)).item() == 0


def test_scripted_autocast_block_still_compiles(target):
    def product(x):
        with torch.autocast("cuda", enabled=False):
            return x @ x

    assert torch.jit.script(product)(torch.ones(1, 1).cuda()).item() == 1


def test_torchs_own_scripted_code_sees_the_real_device(on_mps):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 1).cuda().eval(), torch.randn(2, 3, 8).cuda()
    padding = torch.tensor([[False, False, True], [False] * 3]).cuda()
    with torch.no_grad():
        scripted, eager = (net(x, src_key_padding_mask=padding) for net in (torch.jit.script(encoder), encoder))
    torch.testing.assert_close(scripted[~padding], eager[~padding])


def test_a_numbered_device_in_compiled_code(target):
    def scale(x):
        return x * (2 if x.device == torch.device(0) and torch.device(device=0).type == "cuda" else 3)

    assert torch.compile(scale, backend="eager", fullgraph=True)(torch.ones(1).cuda()).item() == 2
