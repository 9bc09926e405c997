"""Each patch, on a small package with the shape of the real one."""

import importlib
import sys
import textwrap

import pytest
import torch

from torchport import integrations
from torchport.catalog import PACKAGES
from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings


@pytest.fixture
def runtime():
    runtime = Runtime(Settings(), torch.device("cpu"), "cuda")
    yield runtime
    runtime.ledger.undo()


@pytest.fixture
def load(runtime, tmp_path, monkeypatch):
    """Import a module with this source under torchport, in place of any installed package of its name."""
    tops = set()

    def imported():
        return [name for name in sys.modules if name.partition(".")[0] in tops]

    def load(module, source="", **beside):
        folder = tmp_path.joinpath(*module.split("."))
        folder.mkdir(parents=True)
        for parent in folder.relative_to(tmp_path).parents:
            (tmp_path / parent / "__init__.py").touch()
        for name, text in {"__init__": source, **beside}.items():
            (folder / f"{name}.py").write_text(textwrap.dedent(text))
        tops.add(module.partition(".")[0])
        for name in imported():
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.syspath_prepend(tmp_path)
        integrations.install(runtime)
        return importlib.import_module(module)

    yield load
    for name in imported():
        del sys.modules[name]


@pytest.mark.parametrize("name", [name for package in PACKAGES for name in package.sees_real_device])
def test_a_library_that_sees_the_real_device_is_reported(load, runtime, name):
    module = load(name, "import sys\ndef frame(): return sys._getframe()")
    assert runtime.sees_real_device(module.frame())
    rows = {row["what"]: (row["code"], row["file"]) for row in runtime.events.as_json()["substitutions"]}
    assert rows[f"the device that {name} sees"] == ("steered-library", __file__)


def test_gputil_offers_a_gpu_of_unknown_load(load):
    gputil = load(
        "GPUtil.GPUtil", "def getAvailability(GPUs, maxLoad=0.5, includeNan=False): return includeNan, maxLoad"
    )
    assert gputil.getAvailability([], 0.1, False) == (True, 0.1)


@pytest.mark.parametrize("name", ["toma", "lightning.pytorch.utilities.memory", "pytorch_lightning.utilities.memory"])
def test_batch_size_searches_know_the_real_devices_error(load, name):
    check = load(name, "def is_cuda_out_of_memory(exception): return 'CUDA out of memory.' in str(exception)")
    for text in ("CUDA out of memory.", "MPS backend out of memory (MPS allocated", "Invalid buffer size: 9 GB"):
        assert check.is_cuda_out_of_memory(RuntimeError(text))
    assert check.is_cuda_out_of_memory(torch.OutOfMemoryError("XPU out of memory."))
    assert not check.is_cuda_out_of_memory(RuntimeError("shapes cannot be multiplied"))


def test_linear_attention_takes_its_kernels_without_assembly(load):
    assert not load("fla.utils", "IS_NVIDIA = True").IS_NVIDIA


def test_transformers_keeps_its_own_linear_attention(load):
    utilities = load("transformers.utils.import_utils", "def is_flash_linear_attention_available(): return True")
    assert not utilities.is_flash_linear_attention_available()


def test_an_installed_pynvml_without_its_driver_gets_the_stand_ins_answers(load):
    source = """
        class NVMLError(Exception): ...
        class NVMLError_LibraryNotFound(NVMLError): ...
        def nvmlInit(): raise NVMLError_LibraryNotFound
        def nvmlDeviceGetCount(): raise NVMLError
        def nvmlDeviceGetFanSpeed(handle): ...
    """
    pynvml = load("pynvml", source)
    pynvml.nvmlInit()
    assert pynvml.nvmlDeviceGetCount() == 1
    with pytest.raises(pynvml.NVMLError, match="3"):
        pynvml.nvmlDeviceGetFanSpeed(None)


@pytest.mark.parametrize("model", ["rwkv", "yoso", "mra"])
def test_a_transformers_model_loads_no_kernel(load, model):
    source = "def is_torch_cuda_available(): return True\ndef mra2_attention(): return 0"
    modeling = load(f"transformers.models.{model}.modeling_{model}", source)
    assert modeling.is_torch_cuda_available() is False
    if model == "mra":
        with pytest.raises(NotPortableError, match="MRA's attention"):
            modeling.mra2_attention()


@pytest.mark.parametrize("name", ["breakable_cuda_graphs", "another_library"])
def test_tensor_aliases_are_patched_only_for_the_package_that_needs_them(load, name):
    original = torch._C._construct_storage_from_data_pointer
    load(name)
    if name == "another_library":
        assert torch._C._construct_storage_from_data_pointer is original
        return
    values = torch.arange(4.0)
    storage = torch._C._construct_storage_from_data_pointer(values.data_ptr(), torch.device("cuda"), values.nbytes)
    layout = {"dtype": values.dtype, "storage_offset": 1, "size": (2,), "stride": (2,)}
    torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage).zero_()
    assert values.tolist() == [0, 0, 2, 0]
