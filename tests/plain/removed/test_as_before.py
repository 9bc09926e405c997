"""What the removed names did. Nothing here mentions torchport, so the old releases can confirm each value:

OLD_PYTHON -m pytest --noconftest -c /dev/null tests/plain/removed/test_as_before.py

With torch 1.13.1, torchvision 0.14.1, numpy 1.23.5 and setuptools 65, all pass but those named `before_1_13`.
Those pass with torch 1.11.0 and torchvision 0.12.0, except `before_1_9`, whose names are older still.
"""

import collections.abc
import io
import math
import pickle
from typing import List  # noqa: UP035

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_values(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=actual.dtype), atol=1e-4, rtol=0)


def test_numpy_aliases_are_the_same_objects():
    assert (np.float, np.int, np.object, np.str, np.complex, np.unicode) == (float, int, object, str, complex, str)
    assert (np.float_, np.longfloat, np.string_, np.unicode_) == (np.float64, np.longdouble, np.bytes_, np.str_)
    assert (np.complex_, np.cfloat, np.singlecomplex) == (np.complex128, np.complex128, np.complex64)
    assert (np.longcomplex, np.clongfloat) == (np.clongdouble, np.clongdouble)
    assert (np.bool8, np.int0, np.uint0, np.object0) == (np.bool_, np.intp, np.uintp, np.object_)
    assert (np.str0, np.bytes0, np.void0, np.typeDict["float32"]) == (np.str_, np.bytes_, np.void, np.float32)
    constants = np.Inf, np.Infinity, np.infty, np.PINF, np.NINF, np.NaN, np.NAN, np.NZERO, np.PZERO
    assert repr(constants) == "(inf, inf, inf, inf, -inf, nan, nan, -0.0, 0.0)"
    assert np.sctypes["int"] == [np.int8, np.int16, np.int32, np.int64]
    assert np.sctypes["float"][:3] == [np.float16, np.float32, np.float64]
    with pytest.raises(np.AxisError):
        np.zeros(1).sum(3)


def test_numpy_functions():
    grid = np.array([[4, 1], [2, 3]])
    assert (np.product(grid), np.product(grid, axis=0).tolist()) == (24, [8, 3])
    assert np.cumproduct(grid).tolist() == [4, 4, 8, 24]
    assert (np.alltrue(grid > 1), np.sometrue(grid > 3), np.round_(2.567, 1)) == (False, True, 2.6)
    assert (np.mat(grid) * np.mat(grid)).tolist() == [[18, 7], [14, 11]]
    assert np.msort(grid).tolist() == [[2, 1], [4, 3]]
    assert np.row_stack([[1], [2]]).tolist() == [[1], [2]] and np.math.factorial(3) == 6
    assert np.trapz([1, 2, 4], [0, 1, 3]) == 7.5
    assert np.in1d(grid, [1, 2]).tolist() == [False, True, True, False]
    assert np.in1d(3, [1, 2], invert=True).tolist() == [True]
    kinds = [np.asfarray(np.ones(1, "f4"), *given).dtype for given in ((), ("i1",), ("f2",), (complex,))]
    assert kinds == ["f8", "f8", "f2", "c16"]
    assert (np.issubclass_(bool, int), np.issubclass_(3, int)) == (True, False)


def test_numpy_modules():
    from numpy.lib.arraypad import pad
    from numpy.lib.function_base import flip
    from numpy.lib.shape_base import expand_dims
    from numpy.lib.type_check import imag

    assert (pad, np.lib.pad, flip, expand_dims, imag) == (np.pad, np.pad, np.flip, np.expand_dims, np.imag)


def test_star_imports():
    names = {}
    exec("from numpy import *\nfrom torch._six import *\ndef f(): return product([2, 3]), Inf, string_classes", names)
    assert names["f"]() == (6, math.inf, (str, bytes))
    names = {}
    exec("from torch.jit import *\nfound = trace, script", names)
    assert names["found"] == (torch.jit.trace, torch.jit.script)


def test_six_in_each_form():
    assert torch._six.string_classes == (str, bytes)
    import torch._six as six
    from torch import _six
    from torch._six import inf, nan

    assert six is _six and inf == math.inf and math.isnan(nan)


def test_six_before_1_9():
    from torch._six import PY3, container_abcs, int_classes

    assert (PY3, container_abcs, int_classes) == (True, collections.abc, int)


def test_names_that_moved_inside_torch():
    from torch._utils import _accumulate
    from torch.cuda.amp.grad_scaler import OptState, _refresh_per_optimizer_state
    from torch.optim.sgd import required
    from torch.utils.data.dataset import Dataset, T_co

    assert list(_accumulate([1, 2, 3])) == [1, 3, 6]
    assert _refresh_per_optimizer_state()["stage"] is OptState.READY
    assert repr(required) == "<required parameter>"
    assert Dataset.__parameters__ == (T_co,)


def test_torchscript():
    @torch.jit.script
    def doubled_twice(x):
        futures: List[torch.jit.Future[torch.Tensor]] = [torch.jit.fork(torch.neg, x)]  # noqa: UP006
        return torch.jit.wait(futures[0]) * np.Inf

    class Shift(torch.jit.ScriptModule):
        @torch.jit.script_method
        def forward(self, x):
            return x + 1

    x, file = torch.ones(2), io.BytesIO()
    assert doubled_twice(x).tolist() == [-math.inf] * 2 and Shift()(x).tolist() == [2, 2]
    layer = torch.nn.Linear(2, 1).eval()
    torch.jit.save(torch.jit.freeze(torch.jit.trace_module(layer, {"forward": x})), file)
    assert torch.equal(torch.jit.load(io.BytesIO(file.getvalue()))(x), layer(x))


def test_sampler_takes_its_data_in_each_way():
    Sampler = torch.utils.data.Sampler

    class Counting(Sampler):
        def __init__(self, data):
            super().__init__(data)
            super().__init__(data_source=None)
            Sampler.__init__(self, data)

        def __iter__(self):
            return iter([1, 0])

    class Inheriting(Sampler):
        __iter__ = Counting.__iter__

    for sampler in Counting("ab"), Inheriting("ab"):
        assert vars(sampler) == {}
        assert list(torch.utils.data.DataLoader("ab", sampler=sampler)) == [["b"], ["a"]]
    with pytest.raises(TypeError):
        Inheriting("ab", 2)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_betas_may_be_any_numbers(kind):
    for make in lambda x: kind([x], 0.5, [0, 0.75]), lambda x: kind([x], lr=0.5, betas=(0, np.float32(0.75))):
        made = make(x := torch.zeros(1))
        made.param_groups[0]["weight_decay"] = 0
        for gradient in 1.0, -1.0:  # without momentum, the second step undoes the first
            x.grad = torch.tensor([gradient])
            made.step()
            assert_values(x, [min(-0.5 * gradient, 0)])
    with pytest.raises(ValueError, match="Invalid beta"):
        kind([x], betas=(1, 0.9))


def optimizer(*rates):
    made = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in rates or [1.0]], lr=1, momentum=0.9)
    made.step()
    return made


def adjusting(*rates):
    return [f"Adjusting learning rate of group 0 to {rate}." for rate in rates]


# Every argument before `verbose`, and the first two messages.
SCHEDULERS = {
    "LambdaLR": ((lambda epoch: 0.5**epoch, -1), adjusting("1.0000e+00", "5.0000e-01")),
    "MultiplicativeLR": ((lambda epoch: 0.5, -1), adjusting("1.0000e+00", "5.0000e-01")),
    "StepLR": ((1, 0.1, -1), adjusting("1.0000e+00", "1.0000e-01")),
    "MultiStepLR": (([1], 0.2, -1), adjusting("1.0000e+00", "2.0000e-01")),
    "ConstantLR": ((0.5, 1, -1), adjusting("5.0000e-01", "1.0000e+00")),
    "LinearLR": ((0.5, 1.0, 2, -1), adjusting("5.0000e-01", "7.5000e-01")),
    "ExponentialLR": ((0.9, -1), adjusting("1.0000e+00", "9.0000e-01")),
    "PolynomialLR": ((4, 2.0, -1), adjusting("1.0000e+00", "5.6250e-01")),
    "CosineAnnealingLR": ((2, 0, -1), adjusting("1.0000e+00", "5.0000e-01")),
    "CyclicLR": (
        (0.1, 0.5, 2, None, "triangular", 1.0, None, "cycle", True, 0.8, 0.9, -1),
        adjusting("1.0000e-01", "3.0000e-01"),
    ),
    "OneCycleLR": (
        (1.0, 10, None, None, 0.3, "linear", True, 0.85, 0.95, 25.0, 1e4, False, -1),
        adjusting("4.0000e-02", "5.2000e-01"),
    ),
    "CosineAnnealingWarmRestarts": (
        (2, 1, 0, -1),
        [
            "Epoch 00000: adjusting learning rate of group 0 to 1.0000e+00.",
            "Epoch 00001: adjusting learning rate of group 0 to 5.0000e-01.",
        ],
    ),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_verbose_scheduler(name, capsys):
    arguments, messages = SCHEDULERS[name]
    make = getattr(lr_scheduler, name)
    make(optimizer(), *arguments, True).step()
    make(optimizer(), *arguments, verbose=True).step()
    make(optimizer(), *arguments, False).step()
    quiet = make(optimizer(), *arguments)
    quiet.step()
    assert capsys.readouterr().out.splitlines() == messages * 2
    assert quiet.verbose is False


def test_verbose_plateau_speaks_only_of_real_reductions(capsys):
    schedule = lr_scheduler.ReduceLROnPlateau(optimizer(1.0, 0.5), "min", 0.5, 0, 1e-4, "rel", 0, 0.25, 1e-8, True)
    for loss in 1, 2, 2, 2:
        schedule.step(loss)
    assert capsys.readouterr().out.splitlines() == [
        "Epoch 00002: reducing learning rate of group 0 to 5.0000e-01.",
        "Epoch 00002: reducing learning rate of group 1 to 2.5000e-01.",
        "Epoch 00003: reducing learning rate of group 0 to 2.5000e-01.",
    ]
    assert schedule.is_better(0.5, 1) and pickle.loads(pickle.dumps(schedule.state_dict()))["verbose"] is True


def test_verbose_with_epochs_and_in_sequence(capsys):
    shared = optimizer()
    parts = [lr_scheduler.ConstantLR(shared, 0.5), lr_scheduler.ExponentialLR(shared, 0.5, verbose=True)]
    capsys.readouterr()
    lr_scheduler.SequentialLR(shared, parts, [1], verbose=True).step()
    parts[1].step(1.5)
    parts[0].print_lr(True, 3, 0.25)
    assert capsys.readouterr().out.splitlines() == [
        "Epoch 00000: adjusting learning rate of group 0 to 1.0000e+00.",
        "Epoch 1.50: adjusting learning rate of group 0 to 3.5355e-01.",
        "Adjusting learning rate of group 3 to 2.5000e-01.",
    ]


SQUARE = [[2.0, 1.0], [5.0, 3.0]]
TALL = [[1.0, 1.0], [1.0, 2.0], [1.0, 4.0]]


def test_symeig_reads_the_upper_triangle():
    matrix = torch.tensor(SQUARE, requires_grad=True)
    result = matrix.symeig()
    assert_values(result.eigenvalues, [1.3820, 3.6180])
    assert result.eigenvectors.shape == (0,)
    values, vectors = torch.symeig(matrix, eigenvectors=True, upper=False)
    assert_values(values, [-2.5249, 7.5249])
    assert_values(vectors @ values.diag() @ vectors.T, [[2, 5], [5, 3]])
    values[1].backward()
    assert_values(matrix.grad, [[0.4502, 0.4975], [0.4975, 0.5498]])
    out = torch.empty(0), torch.empty(0)
    assert torch.symeig(matrix.detach().expand(3, 2, 2), out=out)[0] is out[0] and out[0].shape == (3, 2)


def test_cholesky_and_qr():
    matrix = torch.tensor([[4.0, 2.0], [0.0, 10.0]])
    assert_values(matrix.cholesky(), [[2, 0], [0, 3.1623]])
    assert_values(torch.cholesky(matrix, upper=True), [[2, 1], [0, 3]])
    assert_values(torch.qr(torch.tensor(TALL)).R, [[-1.7321, -4.0415], [0, -2.1602]])
    assert torch.tensor(TALL).qr(some=False).Q.shape == (3, 3)


def test_eig_before_1_13():
    rotation = torch.tensor([[0.0, -1.0], [2.0, 1.0]])
    values, vectors = torch.eig(rotation, eigenvectors=True)
    assert_values(values, [[0.5, 1.3229], [0.5, -1.3229]])
    assert_values(vectors * vectors[1, 0].sign(), [[-0.2041, 0.5401], [0.8165, 0]])
    assert_values(rotation.cfloat().eig().eigenvalues, [0.5 + 1.3229j, 0.5 - 1.3229j])
    assert_values(torch.tensor(SQUARE).eig()[0], [[0.2087, 0], [4.7913, 0]])


def test_lstsq_before_1_13():
    tall = torch.tensor(TALL)
    solution, factors = torch.lstsq(torch.tensor([1.0, 2.0, 2.0]), tall)
    assert_values(solution, [[1], [0.2857], [-0.5345]])
    assert_values(factors, [[-1.7321, -4.0415], [0.3660, -2.1602], [0.3660, 0.9308]])
    wide = torch.tensor([[1.0], [2.0]]).lstsq(tall.T)
    assert_values(wide.solution, [[0.4286], [0.3571], [0.2143]])
    assert_values(wide.QR, factors.T.tolist())
    with pytest.raises(RuntimeError):
        torch.lstsq(torch.ones(3, 1), torch.tensor([[1.0, 0.0]] * 3))


def test_solve_and_matrix_rank_before_1_13():
    matrix, targets = torch.tensor(SQUARE, requires_grad=True), torch.tensor([[1.0], [2.0]])
    solution, factors = torch.solve(targets, matrix)
    assert_values(solution, [[1], [-1]])
    assert_values(factors, [[5, 3], [0.4, -0.2]])
    solution.sum().backward()
    assert_values(matrix.grad, [[2, -2], [-1, 1]])
    assert targets.expand(3, 2, 1).solve(matrix).LU.shape == (3, 2, 2)
    with pytest.raises(RuntimeError):
        torch.solve(targets, torch.zeros(2, 2))
    diagonal = torch.tensor([3.0, 0.5, 0.0]).diag()
    assert [torch.matrix_rank(diagonal, *given).item() for given in ((), (1.0,), (True,), (0.1, True))] == [2, 1, 2, 2]


def test_profiler():
    with torch.autograd.profiler.profile(use_cuda=False) as profile:
        torch.ones(1)
    average = profile.key_averages()[0]
    assert (average.cuda_time_total, average.self_cuda_memory_usage) == (0, 0)


def test_torchvision():
    torchvision = pytest.importorskip("torchvision")
    import torchvision.transforms.functional_pil as for_pil
    from torchvision.models.inception import model_urls
    from torchvision.transforms.functional_tensor import _max_value, rgb_to_grayscale

    assert_values(rgb_to_grayscale(torch.tensor([1.0, 0.5, 0.0]).view(3, 1, 1)), [[[0.5924]]])
    assert _max_value(torch.uint8) == 255 and not for_pil._is_pil_image(3)
    assert model_urls["inception_v3_google"].endswith("/inception_v3_google-0cc3c7bd.pth")
    assert torchvision.models.resnet.model_urls["resnet50"].endswith("/resnet50-0676ba61.pth")


def test_torchvision_grid_before_1_13():
    torchvision = pytest.importorskip("torchvision")
    grid = torchvision.utils.make_grid(torch.zeros(1, 3, 1, 1), normalize=True, range=(-1, 3))
    assert grid.flatten().tolist() == [0.25] * 3


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Two made-up packages on `sys.path`."""
    for name, requires in ("old_Demo", ['old-base>=2; extra == "new"', "old-base"]), ("old_base", []):
        folder = tmp_path / f"{name}-1.2.dist-info"
        folder.mkdir()
        lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.2", "Provides-Extra: new"]
        (folder / "METADATA").write_text("\n".join(lines + [f"Requires-Dist: {each}" for each in requires]))
    (folder / "entry_points.txt").write_text("[old.plugins]\nroot = math:sqrt\n")
    (tmp_path / "old_demo" / "data").mkdir(parents=True)
    (tmp_path / "old_demo" / "__init__.py").touch()
    (tmp_path / "old_demo" / "data" / "words.txt").write_text("abc")
    monkeypatch.syspath_prepend(tmp_path)
    import pkg_resources

    if hasattr(pkg_resources.working_set, "add_entry"):  # the real one reads `sys.path` once
        monkeypatch.setattr(pkg_resources, "working_set", pkg_resources.WorkingSet())
        for name in "require", "iter_entry_points":
            monkeypatch.setattr(pkg_resources, name, getattr(pkg_resources.working_set, name))
    return pkg_resources


def test_versions():
    from pkg_resources import packaging, parse_requirements, parse_version

    assert parse_version("1.13.1+cu117") > parse_version("1.11.0a") > packaging.version.parse("1.9")
    first, second = parse_requirements(io.StringIO("# why\n\nOpenCV_python>=4.1  # new\nb \\\n ==2\n"))
    assert (first.name, first.key, first.specs) == ("OpenCV_python", "opencv-python", [(">=", "4.1")])
    assert "4.2" in first and "4.0" not in first and str(second.specifier) == "==2"


def test_installed_packages(installed, tmp_path):
    found = installed.get_distribution("old-demo>1")
    assert (str(found), found.key, found.location) == ("old-Demo 1.2", "old-demo", str(tmp_path))
    assert found.parsed_version == installed.parse_version("1.2") and found in list(installed.working_set)
    assert [each.key for each in installed.require("old-demo")] == ["old-demo", "old-base"]
    for wanted in "old-demo>2", "old-demo[new]":
        with pytest.raises(installed.VersionConflict):
            installed.require(wanted)
    with pytest.raises(installed.DistributionNotFound):
        installed.get_distribution("old-absent")
    with pytest.raises(TypeError):
        installed.get_distribution(math)
    assert [(each.name, each.load()) for each in installed.iter_entry_points("old.plugins")] == [("root", math.sqrt)]
    assert installed.resource_filename("old_demo", "data/words.txt") == str(tmp_path / "old_demo/data/words.txt")
    assert installed.resource_string("old_demo", "data/words.txt") == b"abc"
    assert installed.resource_listdir("old_demo", "data") == ["words.txt"]
    assert installed.resource_isdir("old_demo", "data") and not installed.resource_exists("old_demo", "other")
