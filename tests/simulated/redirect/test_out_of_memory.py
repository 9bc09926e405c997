"""CUDA's out-of-memory error from any op, and that other errors stay as they are."""

import errno
import gc
import pickle
import shutil
import subprocess
import sys
import sysconfig

import pytest
import torch

import torchport

REFUSAL = "Invalid buffer size: 64.00 GiB"


def outer_product():
    x = torch.ones(1, device="cuda").expand(1 << 28)
    return x[:, None] * x[None, :]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 matches the first handler by the class raised")
def test_an_op_raises_cudas_error(target):
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"^CUDA out of memory\. The real device said: (?!CUDA)") as e:
        outer_product()
    assert e.type is torch.OutOfMemoryError
    assert type(RuntimeError(f"step failed: {e.value}")) is RuntimeError


def test_other_errors_are_untouched():
    with torchport.enable("cpu", written_for="cuda", quiet=True):

        class Mixed(OSError, RuntimeError):
            pass

        class Own(RuntimeError):
            def __new__(cls, *args):
                return super().__new__(cls, *args)

        class Late(RuntimeError, OSError):
            pass

        assert Mixed(errno.ENOENT, "gone").errno == errno.ENOENT
        for own_text in ("Invalid buffer size: 3", "can't allocate memory for the cache"):
            assert type(error := RuntimeError(own_text)) is RuntimeError and str(error) == own_text
        assert type(NotImplementedError(REFUSAL)) is NotImplementedError
        assert type(pickle.loads(pickle.dumps(RuntimeError(REFUSAL)))) is torch.OutOfMemoryError
        assert type(Own(REFUSAL)) is Own
        assert pickle.loads(pickle.dumps(RuntimeError(1, 2))).args == (1, 2)
        with pytest.raises(TypeError, match="keyword"):
            RuntimeError(text="")
    assert type(RuntimeError(REFUSAL)) is RuntimeError and Late("x").args == Own("x").args == ("x",)


EXTENSION = """
#include <Python.h>
static PyObject* make(PyTypeObject* type, PyObject* args, PyObject* named) {
  return ((PyTypeObject*)PyExc_RuntimeError)->tp_new(type, args, named);
}
static PyType_Slot slots[] = {{Py_tp_new, make}, {0, NULL}};
static PyType_Spec spec = {"native_error.Error", 0, 0, Py_TPFLAGS_DEFAULT, slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native_error", NULL, -1};
PyMODINIT_FUNC PyInit_native_error(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddObject(module, "Error", PyType_FromSpecWithBases(&spec, PyExc_RuntimeError));
  return module;
}
"""
USES_EXTENSION = """
import sys, torch, torchport
from torchport.core.runtime import Runtime
for _ in range(2):
    with torchport.enable("cpu", written_for="cuda", quiet=True):
        from native_error import Error
        print(Error("made"), [row["code"] for row in Runtime.active.events.as_json()["substitutions"]])
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_extensions_subclass_of_runtime_error_can_be_made(python, tmp_path):
    (tmp_path / "native_error.c").write_text(EXTENSION)
    flags = [f"-I{sysconfig.get_path('include')}", *(["-undefined", "dynamic_lookup"] * (sys.platform == "darwin"))]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, "native_error.c", "-onative_error.so"], cwd=tmp_path, check=True)
    assert python("-c", USES_EXTENSION).stdout == "made ['feature-off']\n" * 2


def test_statistics_follow_ops_resizes_and_moves(target):
    gc.collect()
    before, size = torch.cuda.memory_allocated(), 1 << 16
    x, host = torch.ones(size, dtype=torch.uint8, device="cuda") + 1, torch.ones(size)
    host = x.cpu(), host + 1
    assert torch.cuda.memory_allocated() - before == size
    x.resize_(3 * size)
    assert torch.cuda.memory_allocated() - before == 3 * size
    del x
    assert torch.cuda.memory_allocated() == before


def test_fraction_limits_the_device_and_not_the_host(target):
    size = 1 << 24
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_allocated() + size) / torch.cuda.mem_get_info()[1])
    try:
        host = torch.empty(2 * size, dtype=torch.uint8)
        with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
            host.cuda()
        assert host[:4].cuda().is_cuda
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
