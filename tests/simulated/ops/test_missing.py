"""Ops that the device has no kernel for."""

import sys

import pytest
import torch
import torch.nn.functional as F
from simulated.ops.comparing import assert_as_on_cpu, leaf

import torchport
from torchport.compat.kernels import registered
from torchport.ops.missing.dense import missing_ops
from torchport.ops.replacements.table import REPLACEMENTS, Replacement

aten = torch.ops.aten
LABELS = torch.tensor([[1, 2, -1], [0, -1, 1]])
STAY_ON_THE_DEVICE = {
    "isin": (lambda x: (torch.isin(x, x[:3]), torch.isin(x, 2), torch.isin(2, x)), torch.arange(9)),
    "average pooling": (lambda x: F.adaptive_avg_pool3d(x, (2, 3, 4)), leaf(2, 5, 5, 5)),
    "max pooling": (lambda x: F.adaptive_max_pool3d(x, (2, 3, 4)), leaf(2, 5, 5, 5)),
    "mode": (lambda x: x.mode(0), torch.tensor([[1.0, 2], [3, 2], [3, 4]], requires_grad=True)),
    "take": (torch.take, leaf(3, 3), torch.tensor([0, 4, 4, -1])),
    "put": (lambda x, i, y: x.clone().put_(i, y), leaf(3, 3), torch.tensor([0, 4]), leaf(2)),
    "logspace": (lambda x: torch.logspace(-1, 2, 7, device=x.device), leaf(1)),
    "heaviside": (lambda x, y: (x.heaviside(y), x.clone().heaviside_(y)), torch.tensor([-1.0, 0, 2]), torch.rand(3)),
    "pdist": (F.pdist, leaf(5, 3)),
    "channel_shuffle": (lambda x: F.channel_shuffle(x, 2), leaf(1, 6, 2)),
    "multi-margin": (F.multi_margin_loss, leaf(2, 3), torch.tensor([2, 0])),
    "multilabel margin": (F.multilabel_margin_loss, leaf(2, 3), LABELS),
    "ctc": (lambda x, y: F.ctc_loss(x.log_softmax(2), y, [6, 5], [2, 1], 3), leaf(6, 2, 4), LABELS),
    "fake quantization": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15), leaf(9)),
    "antialiasing": (lambda x: F.interpolate(x, 3, mode="bilinear", antialias=True), leaf(1, 2, 7, 7)),
}
PROFILES = pytest.mark.parametrize("profile", ["own", pytest.param("2.4", marks=pytest.mark.sim_mps(torch="2.4"))])


@PROFILES
def test_the_common_ones_stay_on_the_device(profile, round_trips):
    for function, *inputs in STAY_ON_THE_DEVICE.values():
        assert_as_on_cpu(function, *inputs)
    assert round_trips() == []


@PROFILES
def test_every_gap_is_filled_and_then_opened_again(profile):
    before = registered("MPS", "SparseMPS")
    assert "aten::special_ndtri.out" in missing_ops(torch.device("mps"))
    with torchport.enable(device="mps", quiet=True):
        assert missing_ops(torch.device("mps")) == set()
    assert registered("MPS", "SparseMPS") == before
    with pytest.raises(NotImplementedError, match="aten::special_ndtri"):
        torch.special.ndtri(torch.ones(1, device="mps"))


def test_a_round_trip_is_timed_against_its_line(runtime):
    matrix = torch.eye(3, device="mps")
    line = sys._getframe().f_lineno + 2
    for _ in range(2):
        torch.linalg.ldl_factor(matrix)
    (record,) = [each for each in runtime.events.as_json()["substitutions"] if "ldl_factor" in each["what"]]
    assert record["grade"] == "slower" and record["seconds"] > 0
    assert [(each["file"], each["line"], each["count"]) for each in record["lines"]] == [(__file__, line, 2)]


def test_out_arguments_are_resized_and_views_are_written_through(runtime):
    values = torch.linspace(0.1, 0.9, 3)
    empty, whole = torch.empty(0, device="mps"), torch.zeros(3, 2, device="mps")
    assert torch.special.ndtri(values.to("mps"), out=empty) is empty
    torch.special.ndtri(values.to("mps"), out=whole[:, 1])
    torch.testing.assert_close(empty.cpu(), torch.special.ndtri(values))
    torch.testing.assert_close(whole.cpu(), torch.stack([torch.zeros(3), empty.cpu()], 1))
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.special.ndtri(values.to("mps"), out=torch.empty(3, dtype=torch.int64, device="mps"))


def test_running_statistics_that_a_schema_does_not_declare(runtime):
    def update(x, mean, variance):
        return *torch.batch_norm_update_stats(x, mean, variance, 0.5), mean, variance

    assert_as_on_cpu(update, torch.randn(8, 3), torch.zeros(3), torch.ones(3))


@pytest.mark.sim_mps(torch="2.4")
def test_python_numbers_promote_as_on_the_cpu(runtime):
    for operand in (torch.rand(3).half(), torch.tensor(2.0).half(), torch.arange(3)):
        assert_as_on_cpu(lambda x: (torch.special.xlog1py(x, 1e-3), torch.special.xlog1py(2, x)), operand)
    assert_as_on_cpu(lambda x: (x << 2, 1 - x), torch.arange(4, dtype=torch.int16))


def test_half_precision_that_only_gpus_have(runtime):
    result = torch.special.ndtri(torch.tensor([0.5, 0.975], dtype=torch.float16, device="mps"))
    assert result.dtype == torch.float16 and result.tolist() == pytest.approx([0, 1.96], abs=0.01)


def test_autocast_does_not_reach_inside(runtime):
    matrix = torch.randn(4, 4)
    with torch.autocast("mps"):
        result = torch.matrix_exp(matrix.to("mps"))
    torch.testing.assert_close(result.cpu(), torch.matrix_exp(matrix), rtol=1e-4, atol=1e-4)


@PROFILES
def test_random_ops_use_the_device_stream(profile, runtime):
    rates = torch.full([50], 5.0, device="mps")

    def draw():
        return torch.poisson(rates).tolist(), torch.native_dropout(rates, 0.5, True)[1].tolist()

    host_state, device_state = torch.get_rng_state(), torch.mps.get_rng_state()
    first, second = draw(), draw()
    assert torch.equal(torch.get_rng_state(), host_state)
    assert first[0] != second[0] and first[1] != second[1]
    torch.manual_seed(99)
    torch.mps.set_rng_state(device_state)
    assert draw() == first
    seeded = [torch.poisson(rates, torch.Generator("mps").manual_seed(1)).tolist() for _ in range(2)]
    assert seeded[0] == seeded[1]


def test_wrong_arguments_get_the_usual_error(runtime):
    with pytest.raises(IndexError, match="out of range"):
        torch.ones(3, device="mps").take(torch.tensor([3], device="mps"))


@pytest.mark.sim_mps(torch="2.9")
def test_an_operand_on_the_cpu_leaves_the_call_to_the_cpu(round_trips):
    assert torch.tensor([4.0, 5], device="mps").take(torch.tensor([1])).tolist() == [5]
    assert round_trips() == ["aten::take"]


def replace_mode_by(monkeypatch, function):
    monkeypatch.setitem(REPLACEMENTS, "mode", Replacement(function, takes_out=False))


def test_a_bug_in_a_replacement_is_not_hidden_by_the_cpu(runtime, monkeypatch):
    replace_mode_by(monkeypatch, lambda x, *_: x.view(7))
    with pytest.raises(RuntimeError, match="invalid for input of size 3"):
        torch.ones(3, device="mps").mode()


def test_wrong_arguments_that_a_replacement_trips_over_get_the_ops_own_error(runtime, monkeypatch):
    replace_mode_by(monkeypatch, lambda x, *_: x.view(7))
    with pytest.raises(IndexError, match="Dimension out of range"):
        torch.ones(3, device="mps").mode(4)


def test_a_replacement_that_the_device_cannot_run_leaves_the_call_to_the_cpu(round_trips, monkeypatch):
    replace_mode_by(monkeypatch, lambda x, *_: x.new_empty(1 << 40))
    assert torch.tensor([1.0, 2, 2], device="mps").mode().values.item() == 2
    assert round_trips() == ["aten::mode"]


@PROFILES
@pytest.mark.parametrize("optimizer", [torch.optim.Adagrad, torch.optim.AdamW, torch.optim.SGD])
def test_fused_optimizers_with_a_gradient_scaler(profile, optimizer, runtime):
    def train(layer, x):
        steps, scaler = optimizer(layer.parameters(), lr=0.1, fused=True), torch.amp.GradScaler(x.device.type)
        for poison in (1, torch.inf, 1):
            scaler.scale(layer(x).square().sum() * poison).backward()
            scaler.step(steps)
            scaler.update()
            steps.zero_grad()
        return layer.weight.detach()

    assert_as_on_cpu(train, torch.nn.Linear(3, 2), torch.randn(4, 3))


@pytest.mark.parametrize("norm", [None, torch.nn.LayerNorm(8)])
@pytest.mark.parametrize("padding", [[0, 0, 1, 1], [1, 0, 0, 0]])
def test_transformer_encoder_in_eval_mode_with_padding(norm, padding, round_trips):
    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, norm).eval()
    if norm is not None:
        torch.nn.init.normal_(norm.bias)
    mask = torch.tensor([padding, [0] * 4]).bool()
    for needs_grad in (False, True):
        with torch.set_grad_enabled(needs_grad):
            assert_as_on_cpu(lambda model, x, m: model(x, src_key_padding_mask=m), encoder, torch.randn(2, 4, 8), mask)
    assert round_trips() == []


def test_an_extension_that_is_loaded_later(runtime, monkeypatch):
    library = torch.library.Library("late_extension", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: torch.from_numpy(x.numpy() * 2), "CPU")
    monkeypatch.setattr(torch.ops, "loaded_libraries", set())
    torch.ops.load_library(torch._C.__file__)
    assert_as_on_cpu(torch.ops.late_extension.twice, torch.randn(3))


@pytest.mark.filterwarnings("error")
def test_the_devices_own_fallbacks_are_counted_or_avoided(round_trips):
    assert_as_on_cpu(lambda table, words: table(words), torch.nn.Embedding(5, 3, max_norm=1.0), LABELS.abs())
    assert_as_on_cpu(lambda x: torch.linalg.svd(x).S, leaf(3, 3))
    assert_as_on_cpu(torch.inference_mode()(lambda x: torch.linalg.svd(x).S), torch.randn(3, 3))
    assert round_trips() == ([] if torch.__version__ >= "2.14" else ["aten::_linalg_svd"])


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_the_program_may_register_its_own_kernel(runtime):
    library = torch.library.Library("aten", "IMPL")
    library.impl("linalg_eig", lambda matrix: (matrix[0], matrix), "MPS", allow_override=False)
    assert torch.linalg.eig(torch.ones(2, 2, device="mps")).eigenvalues.tolist() == [1, 1]
    library._destroy()
