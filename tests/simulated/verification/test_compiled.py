"""Compiled graphs against their eager results."""

import threading
from types import SimpleNamespace

import pytest
import torch
from broken_kernels import altered
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import torchport
from torchport.verification.compiled import graph_check
from torchport.verification.compiled.captured import may_use_cuda_graphs
from torchport.verification.compiled.graph_check import MAX_ROUNDED_RUNS

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    monkeypatch.setattr(graph_check, "MAX_ROUNDED_RUNS", 2)  # a wrong graph is given them all
    monkeypatch.setattr("torchport.verification.compiled.captured.INDUCTOR_LOWERING", "whatever earlier tests imported")
    yield
    torch.compiler.reset()


def swapping(old, new):
    def backend(graph, inputs):
        for node in graph.graph.nodes:
            node.target = new if node.target == old else node.target
        graph.recompile()
        return lambda *args: graph.forward(*args)

    return backend


FAITHFUL = swapping(None, None)


def widening(graph, inputs):
    """As a fusing compiler does, it rounds only the results."""
    return lambda *args: [
        each.to(args[0].dtype) if each.is_floating_point() else each for each in graph(*(x.float() for x in args))
    ]


def checked(function, backend, *args, **options):
    with torchport.verify(quiet=True, **options) as verification:
        result = torch.compile(function, backend=backend, fullgraph=True)(*args)
    return verification, result


def values(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).to("mps", **options)


def updating(x):
    x.add_(1)
    return x.sum()


@pytest.mark.parametrize(
    ("function", "backend", "label"),
    [
        (lambda x: x.tanh() + 1, swapping("tanh", "sigmoid"), "result 0"),
        (lambda x: x.argmax(1), swapping("argmax", "argmin"), "result 0"),
        (updating, swapping("add_", "sub_"), "result 0"),
        (lambda x: x.mul_(2).new_ones(1), swapping("mul_", "mul"), "argument 0"),
        (lambda x: functional.dropout(x).tanh(), swapping("tanh", "sin"), "result 0"),
    ],
)
def test_a_wrong_backend_is_found(function, backend, label):
    (finding,) = checked(function, backend, values(9, 9))[0].findings
    assert (finding.op, finding.kind, finding.file) == ("torch.compile", "compiled", __file__)
    assert finding.message.startswith(label) and "def forward" in finding.reproducer


@pytest.mark.filterwarnings("ignore:.*boxed")
def test_a_wrong_backward_pass_is_found_and_healed():
    backend = aot_autograd(fw_compiler=FAITHFUL, bw_compiler=swapping(aten.cos.default, aten.sin.default))
    x = values(5).requires_grad_()
    verification, result = checked(lambda x: x.sin(), backend, x, heal=True)
    (finding,) = verification.findings
    assert finding.message.startswith("the gradient of argument 0") and finding.healed and x.grad is None
    result.sum().backward()
    torch.testing.assert_close(x.grad, x.cos())


def test_a_wrong_op_is_not_blamed_on_the_compiler():
    with altered(aten.tanh.default, lambda result, *_: result * 1.1):
        verification, _ = checked(lambda x: x.tanh(), lambda graph, _: lambda x: [x.cpu().tanh().to("mps")], values(5))
    assert [finding.op for finding in verification.findings] == ["aten::tanh"]


def test_fused_rounding_is_no_finding_but_a_bias_is(monkeypatch):
    monkeypatch.setattr(graph_check, "MAX_ROUNDED_RUNS", MAX_ROUNDED_RUNS)

    def awkward(x):
        return (x + 100) - 100, (x * 3.3).floor(), (x * 0.1 + 1).argmax(1), x.softmax(1).log().sum()

    x = values(16, 64, dtype=torch.bfloat16)
    verification, result = checked(awkward, widening, x)
    assert not verification.findings and not verification.coverage["unchecked"]
    assert not any(map(torch.equal, result[:2], awkward(x)))
    assert checked(lambda x: x @ x.t(), lambda graph, _: lambda x: [graph(x)[0] * 1.08], x)[0].findings


def test_other_random_numbers_are_disclosed_and_the_rest_is_judged():
    def reseeding(graph, inputs):
        return lambda x: (torch.rand(1, device="mps"), graph(x))[1]

    verification, _ = checked(lambda x: x + torch.rand_like(x), reseeding, values(99))
    assert not verification.findings and "random" in verification.coverage["unchecked"][0]["reason"]
    both = lambda x: (x + torch.rand_like(x), x.tanh())  # noqa: E731
    verification, _ = checked(both, lambda graph, _: reseeding(swapping("tanh", "sin")(graph, _), _), values(99))
    assert verification.findings[0].message.startswith("result 1")


def shifting(graph, inputs):
    return lambda *args: [each + 100 for each in graph(*args)]


@pytest.mark.parametrize(
    ("function", "backend"),
    [(lambda x: x.log().sum(), swapping("log", "abs")), (lambda x: (x * x - x.square()).sqrt().sum(), shifting)],
)
def test_a_difference_that_a_nan_hides_is_disclosed(function, backend):
    verification, _ = checked(function, backend, values(99))
    assert not verification.findings and "NaN" in verification.coverage["unchecked"][0]["reason"]
    assert not checked(function, FAITHFUL, values(99))[0].coverage["unchecked"]


@pytest.mark.parametrize(
    "pick",
    [
        lambda table, index: table.gather(0, index[:, None]),
        lambda table, index: table.t()[:, index],
        lambda table, index: functional.embedding(index, table),
        lambda table, index: functional.nll_loss(table.t().expand(len(index), -1), index),
    ],
)
def test_rounded_runs_keep_indices_in_range(pick):
    """Here one out of range would cost the check. On CUDA it would end the program."""
    shares = torch.full([20], 0.999999, device="mps")
    verification, _ = checked(lambda table, x: pick(table, (x * 10).long()), shifting, values(10, 1), shares)
    assert [finding.op for finding in verification.findings] == ["torch.compile"]


def test_rounded_runs_leave_a_custom_ops_constant_alone():
    table = torch.full([9], 0.3, device="mps")
    with torch.library._scoped_library("keeping", "DEF") as library:
        library.define("table(Tensor x) -> Tensor")
        library.impl("table", lambda x: table, "MPS")
        library.impl("table", torch.empty_like, "Meta")
        assert checked(lambda x: torch.ops.keeping.table(x) * x, shifting, values(9))[0].findings
    assert torch.equal(table.cpu(), torch.full([9], 0.3))


def test_the_program_computes_what_it_did_without():
    def train():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()).to("mps")
        hooked, compiled = [], torch.compile(model, backend="aot_eager")
        model[0].weight.register_hook(hooked.append)
        loss = checkpoint(compiled, values(6, 4), use_reentrant=False).square().sum()
        loss.backward(retain_graph=True), loss.backward()
        return loss, hooked, model.state_dict(), torch.mps.get_rng_state()

    with torchport.verify(quiet=True) as verification:
        watched = train()
    assert not verification.findings and "torch.compile" in [op for _, op, _ in verification.coverage["points"]]
    torch.testing.assert_close(watched, train(), rtol=0, atol=0)


@pytest.fixture
def log():
    library, logged = torch.library.Library("watched", "DEF"), []
    library.define("log(Tensor x) -> ()")
    library.impl("log", lambda x: logged.append(x.device.type), "MPS")
    library.impl("log", lambda x: None, "Meta")
    yield logged
    library._destroy()


def test_a_graph_that_is_refused_halfway_leaves_no_block_open(log):
    def inner(row):
        torch.ops.watched.log(weight)
        return row.sin().sum()

    def function(x):
        with torch.autocast("mps", torch.float16), torch.autocast("cpu"), sdpa_kernel(SDPBackend.MATH):
            return torch.func.vmap(torch.func.grad(inner))(x)

    weight = torch.ones(2, 2, device="mps", requires_grad=True)
    verification, _ = checked(function, FAITHFUL, values(2, 2))
    assert log == ["mps"] and verification.coverage["unchecked"][0]["reason"] == "it has side effects"
    assert torch.backends.cuda.flash_sdp_enabled() and not torch.is_autocast_enabled("cpu")
    with torch.autograd.graph.save_on_cpu():
        for expected in (2, 4):  # autocast has dropped its copy of the weight
            with torch.autocast("mps", torch.float16):
                assert (torch.ones(1, 2, device="mps") @ weight).tolist() == [[expected] * 2]
            weight.data += 1


def test_the_programs_own_call_is_never_refused(log):
    backend = lambda graph, _: lambda x: (torch.ops.watched.log(x), graph(x))[1]  # noqa: E731
    verification, _ = checked(lambda x: functional.dropout(x), backend, values(9))
    assert log and "torch.compile" in [op for _, op, _ in verification.coverage["points"]]


def test_a_graph_with_a_transform_inside_is_judged():
    function = torch.func.grad(lambda x: x.sin().sum())
    assert checked(function, swapping("sin", "cos"), values(3))[0].findings


def test_another_thread_does_not_repeat_its_draws():
    def drawing(graph, inputs):
        def run(x):
            thread = threading.Thread(target=lambda: drawn.append(torch.rand(1).item()))
            thread.start(), thread.join()
            return graph(x)

        return run

    drawn = []
    checked(lambda x: x.sin(), drawing, values(3).requires_grad_())
    assert len(set(drawn)) == len(drawn) == 2


@pytest.mark.skipif(torch.__version__ < "2.10", reason="its guards fail under any dispatch mode")
def test_nothing_is_compiled_again_once_calls_go_unseen():
    function, x = torch.compile(lambda x: torch.isnan(x) | x.isinf(), backend=FAITHFUL, fullgraph=True), values(3)
    with torchport.verify(quiet=True) as verification:
        function(x)
        verification._verifier._sampled._non_finite.lose_sight()
        with torch.compiler.set_stance("fail_on_recompile"):
            assert not function(x).any()


@pytest.mark.parametrize("replays", [False, True])
def test_a_compiler_that_says_whether_it_replays_is_believed(replays, monkeypatch):
    monkeypatch.setattr("torchport.verification.compiled.captured.CUDA_GRAPH_TREES", "sys")  # it has been imported
    compiler, graph = (
        SimpleNamespace(get_compiler_config=lambda: {"triton.cudagraphs": replays}),
        SimpleNamespace(meta={}),
    )
    assert may_use_cuda_graphs(compiler, graph) == replays and may_use_cuda_graphs(FAITHFUL, graph)


def test_a_graph_from_before_is_named(monkeypatch):
    monkeypatch.setattr("torchport.verification.compiled.graphs.Graphs.seen", 0)
    monkeypatch.setitem(counters["stats"], "unique_graphs", 0)  # or every later verification would name it
    function = torch.compile(lambda x: x.cos(), backend=FAITHFUL)
    function(values(2))
    with torchport.verify(quiet=True) as verification:
        function(values(2))
    assert verification.coverage["blind_spots"] == ["graphs that torch.compile built before verification began"]
