"""`run` avoids the known bugs of the installed release, and leaves every other call and release alone."""

import contextlib
import copy
import pickle
import runpy

import pytest
import torch
import torch.nn.functional as F
from bug_programs import program_of

import torchport
from torchport.compat.kernels import Kernels
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.ops import known_bugs
from torchport.ops.known_bugs import AVOIDANCES, host_elements, host_scalars, strides
from torchport.verification.explaining.known_bugs import KNOWN_BUGS

SVD = "svd-rank-deficient"  # the simulator does not replay it, so its test has a wrong kernel of its own
LAST = {each.bug: each.last for each in AVOIDANCES if each.bug != SVD} | {host_scalars.BUG: host_scalars.LAST}
NOT_IN_SUPPORTED_RELEASES = {
    "addcdiv-noncontiguous",
    "arange-zeros",
    "batchnorm-sliced-input",
    "cast-reinterprets-bits",
    "linear-noncontiguous-weight",
    "setitem-spills-macos-14-4",
    "topk-over-16",
    "where-noncontiguous-condition",
}
OTHERS = {
    "embedding-out-of-range",  # the program is wrong on CUDA too
    "nonblocking-source-freed",  # every upload blocks
}


@pytest.fixture
def run_on(monkeypatch):
    """`run`, believing that a release is installed. It yields a function that lists the bugs in the summary."""

    @contextlib.contextmanager
    def start(release):
        monkeypatch.setattr(known_bugs, "release_of", lambda version: release)
        with torchport.enable("mps", written_for="mps", quiet=True):
            events = Runtime.active.events
            rows = lambda: (row for row in events.as_json()["substitutions"] if row["code"] == "known-bug")  # noqa: E731
            yield lambda: {row["what"].rpartition("(")[2][:-1] for row in rows()}

    return start


def test_every_known_bug_is_accounted_for():
    assert sorted([*LAST, *NOT_IN_SUPPORTED_RELEASES, *OTHERS]) == sorted(bug.id for bug in KNOWN_BUGS)


def replaying(bug):
    macos = {"torch": "2.9", "macos": "14.6"} if bug.startswith("random") else {}
    is_gone = bug.startswith("sdpa") and torch.__version__ >= "2.16"
    return pytest.param(
        bug, marks=[pytest.mark.sim_mps(bugs=[bug], **macos), pytest.mark.skipif(is_gone, reason="another op")]
    )


@pytest.mark.parametrize("bug", [replaying(bug) for bug in LAST])
def test_the_reports_program_passes(bug, run_on, tmp_path):
    with run_on(LAST[bug]) as avoided:
        runpy.run_path(str(program_of(bug, tmp_path)))
        assert bug in avoided()


@pytest.mark.parametrize(
    ("release", "settings", "is_avoided"),
    [((2, 13), {}, True), ((2, 14), {}, False), ((2, 13), {"verify": "all"}, False), ((2, 13), {"heal": True}, False)],
)
@pytest.mark.sim_mps(bugs=["abs-integer-via-float32"])
def test_other_releases_and_verify_get_the_devices_own_kernel(monkeypatch, release, settings, is_avoided):
    monkeypatch.setattr(known_bugs, "release_of", lambda version: release)
    runtime = Runtime(Settings(**settings), torch.device("mps"), "mps")
    known_bugs.install(runtime)
    try:
        assert torch.tensor([2**24 + 1], device="mps").abs().item() == 2**24 + is_avoided
    finally:
        runtime.ledger.undo()


@pytest.mark.parametrize("release", [(2, 9), (2, 13)])
def test_calls_outside_the_triggers_are_not_touched(run_on, release):
    with run_on(release) as avoided:
        data = torch.randn(2, 2, 9, 64, device="mps")
        data.abs().clamp(min=0.5).sort(0)
        F.layer_norm(data.half(), (64,), data[0, 0, 0].half())
        F.pad(data[None], (1, 1, 1, 1, 2, 0))
        torch.baddbmm(data[0, :, :, :9], data[0], data[0].mT)
        F.scaled_dot_product_attention(data, data, data, data[..., :9])  # this device is found to be right
        data * torch.ones(2)[1]  # likewise
        assert avoided() == set()


def frames():
    return torch.randn(1, 2, 3, 128, 512)


VARIANTS = {
    "abs": lambda to: [to(torch.tensor([-(2**40) - 1, 3])).abs_(), abs(to(torch.tensor(-(2**24) - 1).int()))],
    "baddbmm": lambda to: [to(torch.full((1, 2, 2), torch.nan)).baddbmm_(*[to(torch.ones(1, 2, 2))] * 2, beta=0)],
    "pad": lambda to: [F.pad(to(frames()), (1, 2, 3, -1, -1, 2), value=3.0)],
    "sort": lambda to: to(torch.rand(2, 1, 50)).sort(dim=-3, descending=True, stable=True),
    "host scalar": lambda to: [
        function(to(torch.full((2,), 4.0)), torch.tensor([7.0, 3.0])[1])
        for function in (
            lambda x, s: s - x,
            lambda x, s: x / s,
            lambda x, s: x.mul_(s),
            lambda x, s: x.__iadd__(s),
            lambda x, s: torch.add(x, other=s, alpha=2),
        )
    ],
}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.sim_mps(bugs=list(LAST))
def test_other_forms_of_a_call(run_on, name, monkeypatch):
    monkeypatch.setattr(strides, "_WIDEST_SORT", 10)
    with run_on((2, 12)) as avoided, torch.random.fork_rng([]):
        results = []
        for device in ("mps", "cpu"):
            torch.manual_seed(0)
            results.append(list(VARIANTS[name](lambda tensor, device=device: tensor.to(device))))
        assert avoided()
    torch.testing.assert_close(*results, check_device=False)


GRADIENTS = {
    "replicate": (lambda x: F.pad(x, (0, 0, 0, 0, 2, 0), mode="replicate"), frames),
    "reflect": (lambda x: F.pad(x, (1, 1, 1, 1, 1, 1), mode="reflect"), frames),
    "layer norm": (lambda x: F.layer_norm(x.bfloat16(), (8,), x[0], x[1]).float(), lambda: torch.randn(4, 8)),
    "host scalar": (lambda x: x * torch.tensor([7.0, 3.0])[1], lambda: torch.randn(4)),
}


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.sim_mps(bugs=list(LAST))
def test_gradients(run_on, name):
    function, make = GRADIENTS[name]
    data, results = make(), []
    with run_on((2, 13)) as avoided:
        for leaf in (data.to("mps").requires_grad_(), data.requires_grad_()):
            output = function(leaf)
            results.append((output, *torch.autograd.grad(output.square().sum(), leaf)))
        assert avoided()
    tolerance = {"atol": 0.2, "rtol": 0.05} if name == "layer norm" else {}
    torch.testing.assert_close(*results, check_device=False, **tolerance)


@pytest.mark.sim_mps(bugs=[host_scalars.BUG])
def test_wrapped_arithmetic_compiles_and_is_undone(run_on):
    before = torch.Tensor.__mul__, torch.mul
    with run_on((2, 13)):
        data = torch.ones(2, device="mps")
        assert (data * torch.arange(3.0)[2]).tolist() == [2, 2]
        assert torch.Tensor.__mul__ is not before[0] and torch.mul is not before[1]
        compiled = torch.compile(lambda x: torch.mul(x, 2).add(x) ** 2, backend="eager", fullgraph=True)
        assert compiled(data).tolist() == [9, 9]
    assert torch.Tensor.__mul__ is before[0] and torch.mul is before[1]


PICKLED_ELEMENT = pickle.dumps(torch.arange(4.0)[2])
ELEMENTS = {
    "index": lambda table: table[2],
    "two indices": lambda table: table.view(2, 2)[1, 0],
    "iteration": lambda table: list(table)[2],
    "squeeze": lambda table: table[2:3].squeeze(),
    "squeeze a dimension": lambda table: table.split(1)[2].squeeze(0),
    "squeeze in place": lambda table: table[2:3].squeeze_(),
    "view": lambda table: table[2:3].view(()),
    "reshape": lambda table: table[2::2].reshape(()),
    "as_strided": lambda table: table.as_strided((), (), 2),
    "inference mode": torch.inference_mode()(lambda table: table.clone()[2]),
    "pickle": lambda table: copy.deepcopy(pickle.loads(PICKLED_ELEMENT)),
}


@pytest.mark.parametrize("name", ELEMENTS)
@pytest.mark.sim_mps(bugs=[host_scalars.BUG])
def test_operators_are_bare_until_the_program_makes_a_host_element(run_on, name, monkeypatch):
    monkeypatch.setattr(host_elements, "_may_have_one", lambda: False)  # other tests' tensors may be alive
    bare, table = torch.Tensor.__mul__, torch.arange(4.0)
    with run_on((2, 13)):
        data = torch.ones(2, device="mps")
        (data * data[1] * table[0] + table.view(2, 2)[1].to("mps")).sum().item()
        assert torch.Tensor.__mul__ is bare
        assert (data * ELEMENTS[name](table)).tolist() == [2, 2]
    assert torch.Tensor.__mul__ is bare


@pytest.mark.sim_mps(bugs=[host_scalars.BUG])
def test_the_first_host_element_may_be_an_argument_or_older_than_the_device(run_on, monkeypatch):
    early = torch.arange(4.0)[2]
    with run_on((2, 13)):
        assert (torch.ones(2, device="mps") * early).tolist() == [2, 2]
    monkeypatch.setattr(host_elements, "_may_have_one", lambda: False)
    with run_on((2, 13)):
        assert torch.ones(2, device="mps").mul(torch.arange(4.0)[3]).tolist() == [3, 3]


@pytest.mark.parametrize(("release", "is_wrong"), [((2, 14), True), ((2, 14), False), ((2, 15), True)])
def test_singular_vectors_of_a_matrix_that_lacks_rank(monkeypatch, release, is_wrong):
    def svd(matrix, *args, **outs):
        left, values, right = torch.ops.aten._linalg_svd(matrix.cpu(), *args)
        if is_wrong and left.numel():
            left = left * (values > 1e-5)[..., None, :]
        parts = [each.to("mps") for each in (left, values, right)]
        if outs:
            parts = [
                outs[name].resize_(part.shape).copy_(part) for name, part in zip(("U", "S", "Vh"), parts, strict=True)
            ]
        return tuple(parts)

    monkeypatch.setattr(known_bugs, "release_of", lambda version: release)
    runtime = Runtime(Settings(), torch.device("mps"), "mps")
    device = Kernels(runtime.ledger)
    for name in ("aten::_linalg_svd", "aten::_linalg_svd.U"):
        device.replace(name, "MPS", svd)
    known_bugs.install(runtime)
    try:
        matrix = torch.ones(2, 3, 3, device="mps")
        outs = {name: matrix.new_empty(0) for name in ("U", "S", "Vh")}
        torch.ops.aten._linalg_svd.U(matrix, **outs)
        for left in (torch.ops.aten._linalg_svd(matrix)[0], outs["U"]):
            is_orthonormal = torch.allclose((left.mT @ left).cpu(), torch.eye(3), atol=1e-5)
            assert left.is_mps and is_orthonormal == (release == (2, 14))
        rows = [row for row in runtime.events.as_json()["substitutions"] if SVD in row["what"]]
        assert bool(rows) == (is_wrong and release == (2, 14))
    finally:
        runtime.ledger.undo()
