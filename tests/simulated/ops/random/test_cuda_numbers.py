"""`--rng cuda`. h200.json and saved_on_cuda.pt were written on an H200 with torch 2.11."""

import contextlib
import copy
import json
import pickle
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchport
from torchport.core.errors import UsageError
from torchport.core.runtime import Runtime
from torchport.gpus.random.streams import Position
from torchport.ops.random import attention, engines, layouts, masks, philox
from torchport.ops.random.integers import unsigned_remainder

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "h200.json").read_text())
DRAWS = runpy.run_path(str(HERE / "draws.py"))
CASES = DRAWS["fixed_cases"]()
CUDA = {"device": "cuda"}


def switched_on(device, rng="cuda"):
    return torchport.enable(device, written_for="cuda", rng=rng, quiet=True)


@pytest.fixture(params=["mps", "cpu"])
def target(request):
    with switched_on(request.param):
        yield request.param


def rows(grade="differs"):
    return [row["what"] for row in Runtime.active.events.as_json()["substitutions"] if row["grade"] == grade]


def problems(names):
    found = {
        name: DRAWS["difference"](name, DRAWS["outcome"](name, CASES[name], False), RECORDED[name]) for name in names
    }
    return {name: problem for name, problem in found.items() if problem}


def offset():
    return torch.cuda.default_generators[0].get_offset()


@pytest.mark.filterwarnings("ignore:.* is out of bounds")
def test_every_recorded_draw(target):
    assert problems(CASES) == {}
    assert sorted(rows()) == ["aten::binomial", "aten::poisson"]


def test_pieces_and_blocks_change_nothing(target, monkeypatch):
    monkeypatch.setattr(attention, "MAX_SCORES", 150)
    for module in (layouts, masks):
        monkeypatch.setattr(module, "PIECE", 7)
    names = [name for name in CASES if name.startswith(("attention", "bernoulli_of"))]
    assert problems([*names, "several rounds", "dropout torch.float32 600002"]) == {}


def test_a_tensor_beyond_32_bit_offsets_is_drawn_in_halves(monkeypatch):
    with switched_on("mps"):
        torch.manual_seed(1)
        expected = torch.cat([torch.rand(count, **CUDA) for count in (301, 150, 151)][1:])
        monkeypatch.setattr(layouts, "_MAX_INDEX", 1000)
        torch.manual_seed(1)
        assert torch.equal(torch.rand(7, 43, **CUDA).flatten(), expected)


def test_gamma_follows_torchs_sampler(target):
    """The values are those of torch's C++ `sample_gamma`, run on the host with one Philox thread for each element."""
    expected = torch.tensor(
        [1.175494e-38, 0.2467701, 0.005329269, 1.411173, 0.2057176, 0.2070864, 0.4963404, 0.5226908]
    )
    shapes = torch.arange(8, **CUDA) / 4
    torch.manual_seed(7)
    drawn = torch.distributions.Gamma(shapes, 1.0, validate_args=False).sample()
    torch.testing.assert_close(drawn.cpu(), expected, rtol=1e-4, atol=0)
    torch.manual_seed(7)
    drawn = torch.distributions.Dirichlet(shapes, validate_args=False).sample()
    torch.testing.assert_close(drawn.cpu(), expected / expected.sum())


def test_the_model_matters_only_for_large_draws():
    def draw(rng):
        with switched_on("cpu", rng):
            torch.manual_seed(0)
            return torch.rand(50_000, **CUDA), offset(), torch.rand(200_000, **CUDA), offset()

    large, small, named = draw("cuda"), draw("cuda:40x1024"), draw("CUDA:T4")
    assert torch.equal(large[0][:40_960], small[0][:40_960]) and not torch.equal(large[0], small[0])
    assert (large[1], large[3], small[1], small[3]) == (4, 8, 4, 12) and torch.equal(small[2], named[2])


@pytest.mark.parametrize("value", ["nvidia", "cuda:", "cuda:h1000", "cuda:0x2048", "cuda:80x100", "native:h100"])
def test_a_wrong_setting_names_the_choices(value):
    with pytest.raises(UsageError, match=r"unknown rng .*Use native, cuda or cuda:MODEL.*a100"):
        switched_on("cpu", value)


def test_the_host_keeps_its_own_stream(target):
    expected = torch.rand(3, generator=torch.Generator().manual_seed(4))
    torch.manual_seed(4)
    F.dropout(torch.randn(8, **CUDA)).double().normal_()
    assert torch.equal(torch.rand(3), expected)
    before = offset()
    F.dropout(torch.nn.Linear(3, 3)(torch.randn(3) * 2)), torch.randperm(5), torch.poisson(torch.ones(2))
    assert offset() == before and rows() == []


def test_a_state_saved_on_cuda_resumes(target):
    saved = torch.load(HERE / "saved_on_cuda.pt", weights_only=False)
    torch.manual_seed(5)
    torch.randn(70, **CUDA)
    assert torch.equal(torch.cuda.get_rng_state(), saved["state"])
    torch.seed()
    torch.cuda.set_rng_state_all([saved["state"]])
    assert torch.equal(torch.rand(4, **CUDA).cpu(), saved["next"]) and torch.cuda.initial_seed() == 5
    generator = saved["generator"]
    assert (generator.initial_seed(), generator.get_offset(), generator.device.type) == (11, 4, "cuda")
    assert rows() == []


def test_generators_are_pickled_under_torchs_name(target):
    for device in ("cuda", "cpu"):
        generator = torch.Generator(device).manual_seed(9)
        torch.rand(3, generator=generator, device=device)
        data = pickle.dumps(generator)
        assert b"torchport" not in data
        drawn = [torch.rand(3, generator=each, device=device) for each in (pickle.loads(data), copy.copy(generator))]
        assert torch.equal(*drawn) and torch.equal(drawn[0], torch.rand(3, generator=generator, device=device))


def test_a_native_state_is_reported_and_repeats(target):
    state = torch.Generator().get_state()
    drawn = [torch.cuda.set_rng_state(state) or torch.rand(3, **CUDA) for _ in range(2)]
    assert torch.equal(*drawn) and rows() == ["a random state saved on another kind of device"]


@pytest.mark.parametrize("rng", ["native", "cuda"])
def test_a_state_is_on_the_host(rng):
    with switched_on("cpu", rng):
        torch.ones(1, **CUDA)
        for state in (torch.cuda.get_rng_state(), torch.Generator("cuda").get_state()):
            assert not state.is_cuda and state.cpu() is state
        assert rows() == ([] if rng == "cuda" else ["the bytes of a GPU's random state"])


def test_a_bad_state_is_refused(target):
    with pytest.raises(RuntimeError, match="multiple of 4"):
        torch.cuda.set_rng_state(torch.ones(16, dtype=torch.uint8))
    with pytest.raises(TypeError, match="ByteTensor"):
        torch.cuda.set_rng_state(torch.zeros(16))


def half_attention(x):
    heads = x.view(1, 1, 4, 8).bfloat16()
    return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5).float()


def flash_attention(x):
    from flash_attn import flash_attn_func

    heads = x.view(1, 4, 1, 8).half()
    return flash_attn_func(heads, heads, heads, dropout_p=0.5).float()


def fused_norm(x):
    from flash_attn.ops.layer_norm import dropout_add_layer_norm

    return dropout_add_layer_norm(x.view(4, 8), None, x[:8], x[:8], 0.5, 1e-5)


def recurrent(x):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = torch.nn.LSTM(8, 8, 2, dropout=0.5).cuda()
    return layers(x.view(4, 8))[0]


@pytest.mark.parametrize(
    "draw, row",
    [
        (half_attention, "dropout inside fused attention"),
        (flash_attention, "dropout inside fused attention"),
        (fused_norm, "dropout inside a stand-in"),
        (recurrent, "dropout inside cuDNN"),
        (lambda x: x * torch.poisson(x.detach() * 9), "aten::poisson"),
    ],
)
def test_an_unmatched_draw_is_reported_and_follows_the_state(target, draw, row):
    def gradient(run):
        x = torch.linspace(0.1, 1, 32, **CUDA).requires_grad_()
        return torch.autograd.grad(run(x).square().sum(), x)[0]

    torch.manual_seed(2)
    first, second = gradient(draw), gradient(draw)
    torch.manual_seed(2)
    torch.testing.assert_close(gradient(lambda x: checkpoint(draw, x, use_reentrant=False)), first)
    assert not torch.equal(first, second) and any(each.startswith(row) for each in rows())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_and_lstms_run_under_a_mode_and_on_subclasses(target, dtype):
    """`verify` and graph capture are dispatch modes, and a double on mps is a subclass."""
    heads = torch.linspace(0, 1, 32, dtype=dtype).view(1, 1, 4, 8)
    layers = torch.nn.LSTM(8, 8, proj_size=2, dtype=dtype)

    def work(heads):
        return F.scaled_dot_product_attention(heads, heads, heads).cpu(), layers(heads[0])[0].cpu()

    expected, _ = work(heads), layers.cuda()
    for context in (contextlib.nullcontext(), FlopCounterMode(display=False)):
        with context:
            torch.testing.assert_close(work(heads.cuda()), expected)


@pytest.mark.parametrize("head_size", [8, 6])  # for CUDA's memory-efficient kernel, and for its plain one
def test_attention_beyond_32_bit_indices_is_left_to_be_split(head_size, monkeypatch):
    monkeypatch.setattr(attention, "_MAX_HELD", 16)
    with switched_on("mps"):
        for length, expected in ((4, []), (5, ["dropout inside fused attention"])):
            F.scaled_dot_product_attention(*[torch.ones(1, 1, length, head_size, **CUDA)] * 3, dropout_p=0.5)
            assert rows() == expected


def test_a_stand_ins_weights_are_matched(target):
    from flash_attn.modules.mha import MHA

    MHA(16, 2, **CUDA)
    assert offset() > 0 and rows() == []


def test_a_sample_that_rounding_decides_is_reported(target):
    torch.manual_seed(0)
    torch.multinomial(torch.ones(4, **CUDA), 50, replacement=True)
    assert rows() == []
    torch.multinomial(torch.ones(400, dtype=torch.float16, **CUDA), 50, replacement=True)
    torch.multinomial(torch.tensor([1.0, 0, 0], **CUDA), 2)
    assert [each.partition(",")[0] for each in rows()] == [f"multinomial {w} replacement" for w in ("with", "without")]


def test_a_compiled_draw_is_reported():
    with switched_on("mps"):
        torch.compile(lambda x: x + 1)(torch.ones(4, **CUDA))
        assert rows() == []
        torch.compile(lambda x: F.dropout(x) + 1)(torch.ones(4, **CUDA))
        assert rows() == ["a draw inside torch.compile"]


def test_attention_in_a_graph_draws_anew(target):
    heads, graph = torch.linspace(0, 1, 32, **CUDA).view(1, 1, 4, 8), torch.cuda.CUDAGraph()

    def work():
        return F.scaled_dot_product_attention(F.dropout(heads), heads, heads, dropout_p=0.5)

    torch.manual_seed(0)
    expected = [work(), work()]
    torch.manual_seed(0)
    with torch.cuda.graph(graph):
        result = work()
    torch.testing.assert_close([graph.replay() or result.clone() for _ in range(2)], expected)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(2, 1),
        lambda x: x.normal_(0, -1),
        lambda x: x.long().normal_(),
        lambda x: x.byte().random_(300),
        lambda x: x.bernoulli_(1.5),
        lambda x: x[:1].expand(3).uniform_(),
        lambda x: torch.bernoulli(x * 2),
        lambda x: torch.normal(x, -x),
        lambda x: torch.multinomial(x, 5),
        lambda x: torch.multinomial(x * 0, 1),
        lambda x: torch.multinomial(-x, 2, True),
        lambda x: torch.randperm(3000, dtype=torch.float16, device=x.device),
    ],
)
def test_bad_arguments_raise_and_draw_nothing(draw):
    with switched_on("mps"):
        with pytest.raises(RuntimeError):
            draw(torch.ones(4))
        with pytest.raises(RuntimeError):
            draw(torch.ones(4, **CUDA))
        assert offset() == 0


def test_nothing_is_left_after_disable():
    def draws():
        torch.manual_seed(0)
        return F.dropout(torch.randn(64, device="mps")).cpu(), torch.mps.get_rng_state()

    before = draws()
    with switched_on("mps"):
        assert len(draws()[1]) == 16
    assert all(map(torch.equal, draws(), before))


def test_philox_gives_the_published_answer():
    """The third vector of Random123's known-answer tests, whose inputs are the digits of pi."""
    position, thread = Position(0x299F31D0_A4093822, 0x85A308D3_243F6A88), 0x03707344_13198A2E
    words = philox.words(position, 1, range(thread, thread + 1), torch.device("cpu"))
    assert words.flatten().tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_the_cpus_kernel_is_used_and_splits_its_work(monkeypatch):
    with switched_on("cpu"):
        engine = engines.choose_engine(torch.device("cpu"), Runtime.active.events)
        assert rows("slower") == []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    where = Position(7, 2**32 - 5), 11, range(3, 5004), torch.device("cpu")
    assert torch.equal(engine(*where), philox.uniforms(*where))


def test_a_wrong_kernel_is_not_used(monkeypatch):
    monkeypatch.setattr(engines, "_shader", lambda: lambda *where: philox.uniforms(*where).flip(0))
    with switched_on("mps"):
        assert problems(["several rounds"]) == {} and rows("slower") == ["the kernel for CUDA's random numbers"]


@given(st.integers(0, 2**64 - 1), st.integers(1, 2**64))
def test_unsigned_remainder(value, span):
    signed = torch.tensor([value - 2**64 * (value >= 2**63)])
    assert unsigned_remainder(signed, span).item() % 2**64 == value % span
