import pytest
import torch
import torch.nn.functional as F

from torchport.sim import tables
from torchport.sim.dispatch import registered_for
from torchport.sim.options import TORCH_PROFILES, Options, version
from torchport.sim.profile import Profile
from torchport.sim.simulator import Simulator


def ones(*shape, **options):
    return torch.ones(*shape, device="mps", **options)


def mac(**choices):
    return Simulator.active.configured(Options().updated(**choices))


def test_the_default_table_is_the_installed_torchs():
    table, registered = Simulator.active.table, registered_for("MPS")
    assert set(table.native) <= registered and set(table.sparse_native) == registered_for("SparseMPS")
    stored = tables.profiles().get("{}.{}".format(*version(torch.__version__)))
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


@pytest.mark.parametrize("release", TORCH_PROFILES)
def test_a_profile_unregisters_its_missing_ops_and_gives_them_back(release):
    before = registered_for("MPS")
    with mac(torch=release):
        # The one exception is registered by the installed torch's own Python code.
        assert set(tables.profiles()[release]["missing"]) & registered_for("MPS") <= {"linalg_lu_solve.out"}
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
}


@pytest.mark.parametrize("name", GAPS)
def test_gap(name):
    action, where, exception, text, where_not = GAPS[name]
    with mac(**where), pytest.raises(exception, match=text):
        action()
    with mac(**where_not):
        assert action().is_mps


@pytest.mark.sim_mps(torch="2.6")
@pytest.mark.filterwarnings("ignore")
def test_fixed_fallbacks_work_and_have_gradients():
    matrix = torch.diag(torch.tensor([3.0, 2], device="mps")).requires_grad_()
    torch.linalg.svd(matrix).S.sum().backward()
    assert matrix.grad.tolist() == [[1, 0], [0, 1]]
    assert F.interpolate(ones([1] * 5), scale_factor=2).sum().item() == 8


@pytest.mark.sim_mps(macos="14.4")
def test_the_macos_version_shows():
    assert torch.backends.mps.is_macos_or_newer(14, 4) and not torch.backends.mps.is_macos_or_newer(14, 5)
