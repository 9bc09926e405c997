import pytest
import torch
import torch.nn.functional as F

from torchport.core.errors import UsageError
from torchport.core.releases import release_name, release_of
from torchport.sim import tables
from torchport.sim.dispatch import registered_for
from torchport.sim.options import TORCH_PROFILES, Options
from torchport.sim.profile import Profile
from torchport.sim.simulator import Simulator


def ones(*shape, **options):
    return torch.ones(*shape, device="mps", **options)


def mac(**choices):
    return Simulator.active.configured(Options().updated(**choices))


def test_the_default_table_is_the_installed_torchs():
    table, registered = Simulator.active.table, registered_for("MPS")
    assert set(table.native) <= registered and set(table.sparse_native) == registered_for("SparseMPS")
    stored = tables.profiles().get(release_name(release_of(torch.__version__)))
    if stored:
        assert set(stored["missing"]) <= set(table.missing) and not set(stored["missing"]) & registered


def test_every_op_that_only_mps_has_is_implemented():
    elsewhere = (
        "CPU",
        "VE",
        "CompositeImplicitAutograd",
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
    )
    unserved = set(Simulator.active.table.native).difference(*map(registered_for, elsewhere))
    assert unserved == {"linear_backward", "_copy_from", "_copy_from_and_resize"}  # these have kernels of their own


def test_a_release_without_a_profile_needs_no_update():
    table = tables.Table(["new_op"], ["newer_op"], [], [], [])
    profile = Profile.choose(Options(), table, "3.2.0", "abc")
    assert (profile.native, profile.commit, profile.torch) == ({"new_op"}, "abc", (3, 2))
    assert profile.cpu_fallback == set(tables.profiles()[TORCH_PROFILES[-1]]["cpu_fallback"])


def test_the_installed_release_must_support_the_macos():
    with pytest.raises(UsageError, match="Add --torch 2.14"):
        Profile.choose(Options(macos="14.6"), Simulator.active.table, "2.15.0", "abc")


@pytest.mark.parametrize("release", TORCH_PROFILES)
def test_a_profile_unregisters_its_missing_ops_and_gives_them_back(release):
    before = registered_for("MPS")
    with mac(torch=release):
        assert not set(tables.profiles()[release]["missing"]) & registered_for("MPS")
        assert not set(tables.profiles()[release]["missing_like_cpu"]) & registered_for("MPS")
        assert F.group_norm(ones(1, 2, 2), 1).tolist() == [[[0, 0], [0, 0]]]
    assert registered_for("MPS") == before


def long_convolution():
    return F.conv1d(ones(1, 1, 70_000), ones(1, 1, 2))


def border_sampling():
    return F.grid_sample(ones(1, 1, 2, 2), ones(1, 1, 1, 2), padding_mode="border", align_corners=True)


def attention_dropout():
    return F.scaled_dot_product_attention(*[ones(1, 1, 2, 8)] * 3, dropout_p=0.5)


def ctc_loss():
    return F.ctc_loss(ones(2, 1, 2), ones(1, 1).long(), [2], [1])


def scatter_maximum():
    return ones(2).long().scatter_reduce(0, ones(1).long(), ones(1).long(), "amax")


def uneven_pooling():
    return F.adaptive_avg_pool2d(ones(1, 5, 5), 2)


def float8_cast():
    return ones(1).to(torch.float8_e4m3fn)


OLD_MACOS = {"torch": "2.6", "macos": "13.6"}
GAPS = {  # what, where it fails and how, where it works
    "cummax": (
        lambda: ones(2).cummax(0).values,
        {"torch": "2.4"},
        NotImplementedError,
        "issues/77764",
        {"torch": "2.9"},
    ),
    "ctc": (ctc_loss, {"torch": "2.13"}, NotImplementedError, "commit hash cf30153c", {"torch": "2.14"}),
    "sparse": (lambda: torch.eye(2).to_sparse().to("mps"), {"torch": "2.6"}, NotImplementedError, "SparseMPS", {}),
    "integer mm": (lambda: ones(1, 1).int() @ ones(1, 1).int(), {"torch": "2.6"}, RuntimeError, "mm for non-float", {}),
    "int64 dot": (lambda: ones(1).long().dot(ones(1).long()), {"torch": "2.4"}, RuntimeError, "int64 input", {}),
    "3d": (lambda: F.conv_transpose3d(*[ones([1] * 5)] * 2), {"torch": "2.6"}, RuntimeError, "3D is not supported", {}),
    "border": (border_sampling, {"torch": "2.9"}, RuntimeError, "Unsupported Border", {"torch": "2.11"}),
    "dropout": (attention_dropout, {"torch": "2.13"}, NotImplementedError, "dropout", {"torch": "2.11"}),
    "65536": (long_convolution, {"macos": "15.0"}, NotImplementedError, "> 65536", {"macos": "15.1"}),
    "amax": (scatter_maximum, {"torch": "2.13", "macos": "14"}, RuntimeError, "requires macOS 15", {"torch": "2.13"}),
    "bfloat16": (lambda: ones(1).bfloat16(), OLD_MACOS, TypeError, "BFloat16 is only", {"torch": "2.6", "macos": "14"}),
    "complex": (lambda: torch.tensor([1j]).to("mps").exp(), OLD_MACOS, TypeError, "complex types", {"torch": "2.6"}),
    "fft": (lambda: torch.fft.rfft(ones(4)), OLD_MACOS, RuntimeError, "FFT operations", {"torch": "2.6"}),
    "fft dims": (lambda: torch.fft.rfftn(ones([2] * 5)), {"torch": "2.14"}, RuntimeError, "got 5", {"torch": "2.13"}),
    "fft dims lifted": (
        lambda: torch.fft.rfftn(ones([2] * 5)),
        {"torch": "2.15"},
        RuntimeError,
        "got 5",
        {"torch": "2.16"},
    ),
    "dropout lifted": (attention_dropout, {"torch": "2.15"}, NotImplementedError, "dropout", {"torch": "2.16"}),
    "pooling": (uneven_pooling, {"torch": "2.15"}, RuntimeError, "must be divisible", {"torch": "2.16"}),
    "float8": (float8_cast, {"torch": "2.14"}, RuntimeError, "Undefined type Float8_e4m3fn", {"torch": "2.15"}),
    "take": (lambda: ones(2).take(ones(1).long()), {"torch": "2.14"}, NotImplementedError, "take", {"torch": "2.15"}),
    "eig": (lambda: torch.linalg.eig(ones(1, 1))[0], {"torch": "2.15"}, NotImplementedError, "eig", {"torch": "2.16"}),
}


@pytest.mark.parametrize("name", GAPS)
def test_gap(name):
    action, where, exception, text, where_not = GAPS[name]
    with mac(**where), pytest.raises(exception, match=text):
        action()
    with mac(**where_not):
        assert action().is_mps


@pytest.mark.sim_mps(torch="2.16")
def test_limits_of_the_newest_kernels():
    with pytest.raises(NotImplementedError, match="integral dtypes on MPS"):
        torch.logspace(0, 2, 3, dtype=torch.int64, device="mps")
    assert torch.logspace(0, 2, 3, device="mps").tolist() == [1, 10, 100]
    with pytest.raises(TypeError, match="LSTM on MPS supports .* got ComplexFloat"):
        torch.nn.LSTM(1, 1, dtype=torch.complex64).to("mps")(ones(1, 1, dtype=torch.complex64))
    with pytest.raises(RuntimeError, match="grid_sampler_3d: Unsupported Bicubic"):
        torch.grid_sampler_3d(ones(1, 1, 2, 2, 2), ones(1, 1, 1, 1, 3), 2, 0, True)


@pytest.mark.sim_mps(torch="2.6")
@pytest.mark.filterwarnings("ignore")
def test_fixed_fallbacks_work_and_have_gradients():
    matrix = torch.diag(torch.tensor([3.0, 2], device="mps")).requires_grad_()
    torch.linalg.svd(matrix).S.sum().backward()
    assert matrix.grad.tolist() == [[1, 0], [0, 1]]
    assert F.interpolate(ones([1] * 5), scale_factor=2).sum().item() == 8


@pytest.mark.sim_mps(torch="2.14", macos="14.4")
def test_the_macos_version_shows():
    assert torch.backends.mps.is_macos_or_newer(14, 4) and not torch.backends.mps.is_macos_or_newer(14, 5)
