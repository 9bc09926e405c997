"""Code that is ready for the new releases sees them as they are."""

import importlib
import importlib.util
import inspect
import itertools
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch

from torchport.removed.catalog import WITH_TORCH, WITHOUT_TORCH
from torchport.removed.records import resolve

HAS_PKG_RESOURCES = importlib.util.find_spec("pkg_resources") is not None


def test_probes_do_not_see_a_name_even_after_its_use(rows):
    name = "float"
    assert np.float is float and getattr(np, name) is float
    assert not hasattr(np, "float") and not hasattr(sys.modules["numpy"], "".join(["In", "f"]))
    assert getattr(np, name, None) is None and "float" not in dir(np)
    assert getattr(np, "absent", getattr(np, name)) is float
    try:
        chosen = np.float_
    except AttributeError:
        chosen = "modern"
    assert chosen == "modern"
    assert rows() == {"removed numpy.float": 3}


def test_probes_at_the_top_of_a_module():
    names = {"np": np, "name": "Inf"}
    exec("seen = hasattr(np, name), getattr(np, str(name), 0), getattr(np, str(name))", names)
    assert names["seen"] == (False, 0, np.inf)


def test_a_hot_probe_stays_hidden():
    assert not any(hasattr(np, "Inf") or getattr(np, "NaN", False) for _ in range(200))


def test_a_handler_for_other_errors_is_no_probe():
    try:
        number = np.float("1.5")
    except Exception:
        number = 0
    assert number == 1.5


def test_probes_do_not_see_a_module_even_after_its_import():
    from torch._six import inf

    assert inf > 0 and importlib.util.find_spec("torch._six") is None
    try:
        from torch._six import string_classes
    except ImportError:
        string_classes = str
    assert string_classes is str


def test_probes_do_not_see_a_scheduler_argument_or_member():
    schedule = torch.optim.lr_scheduler.StepLR(torch.optim.SGD([torch.zeros(1)]), 1)
    assert "verbose" not in inspect.signature(type(schedule)).parameters
    assert not hasattr(schedule, "verbose") and "verbose" not in schedule.state_dict()


def test_present_names_are_left_alone(rows):
    assert np.bool is np.bool_ and np.random.default_rng
    with pytest.raises(AttributeError, match="has no attribute 'absent'"):
        _ = np.absent
    assert rows() == {}


def test_a_removed_name_brings_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.object is object


def test_star_import_keeps_the_importers_own_names(rows):
    names = {}
    exec("from itertools import *\nfrom numpy import *\nfound = product, float", names)
    assert names["found"] == (itertools.product, float) and "Inf" not in names
    assert "Inf" not in np.__all__ and rows() == {}


def test_a_samplers_later_base_class_keeps_its_arguments():
    class Sized:
        def __init__(self, size):
            self.size = size

    class Both(torch.utils.data.Sampler, Sized):
        pass

    if inspect.isfunction(vars(torch.utils.data.Sampler)["__init__"]):
        pytest.skip("this torch has its own Sampler.__init__")
    assert Both(3).size == 3 and list(inspect.signature(Both.__init__).parameters) == ["self", "size"]


@pytest.mark.skipif(HAS_PKG_RESOURCES, reason="the real pkg_resources is installed")
def test_an_uncovered_name_says_what_to_do():
    with pytest.raises(ImportError, match=r"does not cover declare_namespace \(at .*test_never_worse.py.*setuptools"):
        from pkg_resources import declare_namespace  # noqa: F401
    import pkg_resources

    assert not hasattr(pkg_resources, "declare_namespace")


@pytest.mark.filterwarnings("ignore")
def test_every_record_leads_somewhere():
    for catalog in WITH_TORCH, WITHOUT_TORCH:
        for owner, sources in {**catalog.names, **catalog.modules}.items():
            if owner.startswith("torchvision") and not importlib.util.find_spec("torchvision"):
                continue
            for name, source in sources.items():
                if name == "*":
                    assert inspect.ismodule(resolve(source))
                else:
                    assert getattr(resolve(owner), name) is not None, (owner, name)


@pytest.mark.filterwarnings("ignore")
def test_compiled_code_uses_them_in_one_graph(rows):
    def step(x):
        lowest = torch.symeig(x, eigenvectors=True).eigenvalues.clamp(max=np.Inf)[0] + x.symeig()[0][1]
        return lowest + (np.PZERO if hasattr(np, "PZERO") else 0) + torch.jit.is_scripting()

    compiled = torch.compile(step, backend="eager", fullgraph=True)
    assert [compiled(torch.eye(2)).item() for _ in range(2)] == [2, 2]
    assert rows().keys() == {"removed torch.symeig", "removed numpy.Inf", "removed numpy.PZERO"}


@pytest.mark.filterwarnings("ignore")
def test_wrapped_functions_still_pickle_and_script():
    assert [pickle.loads(pickle.dumps(each)) for each in (torch.load, torch.symeig)] == [torch.load, torch.symeig]
    pytest.importorskip("torchvision")
    import torchvision.transforms.functional_tensor as transforms

    def flipped(image):
        return transforms.hflip(image)

    assert torch.jit.script(flipped)(torch.tensor([[[1, 2]]])).tolist() == [[[2, 1]]]
