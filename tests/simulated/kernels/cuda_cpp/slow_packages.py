"""A package with a CUDAExtension. It uses Python's own C interface, which compiles in a moment.

The name keeps it out of `make test`, which builds one extension. `make cuda-cases` runs it.
"""

import subprocess
import sys

import pytest

from torchport.requirements.installer import find_installer
from torchport.requirements.sources.builder import Builder, BuildFailed

FILES = {
    "setup.py": """
import subprocess, torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

assert torch.cuda.is_available() and CUDA_HOME
said = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
assert f"release {torch.version.cuda}," in said

class Build(BuildExtension):
    def build_extensions(self):
        self.extensions[0].define_macros.append(("WORTH", "2"))
        super().build_extensions()

flags = {"cxx": ["-fopenmp"], "nvcc": ["-gencode", "arch=compute_90,code=sm_90", "-DTHREADS=21"]}
extension = CUDAExtension("counter", ["c src/count.cu"], include_dirs=["include"], libraries=["cuda", "m"],
                          extra_compile_args=flags, extra_link_args=["-Wl,--no-as-needed", "-lcudart"])
setup(name="counter", version="1", py_modules=[], ext_modules=[extension],
      cmdclass={"build_ext": Build.with_options(use_ninja=False)})
""",
    "include/kernel.cuh": "\ufeff#include <cuda.h>\r\n__global__ void count(int* sum) { atomicAdd(sum, WORTH); }\r\n",
    "c src/count.cu": """
#include <Python.h>
#include <kernel.cuh>
static PyObject* total(PyObject*, PyObject*) {
  int* sum;
  cudaMallocManaged(&sum, sizeof(int));
  *sum = 0;
  count<<<1, THREADS>>>(sum);
  return PyLong_FromLong(*sum);
}
static PyMethodDef methods[] = {{"total", total, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "counter", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_counter() { return PyModule_Create(&module); }
""",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The package, built as `torchport install` builds it."""
    root = tmp_path_factory.mktemp("package")
    for name, text in FILES.items():
        (file := root / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    builder = Builder(find_installer(root), [], root)
    wheel = builder.wheel(root / "project", editable=False, keeps_cuda=True)
    assert builder.extensions(root / "project") == ["counter"]
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, root / "site"], check=True)
    return root / "site"


def test_it_runs_under_torchport(site, cli):
    done = cli("run", "--device", "sim", "-c", "import torch, counter; print(counter.total())", cwd=site)
    assert done.stdout == "42\n" and "the CUDA kernel count (kernel.cuh:2)" in done.stderr, done.stderr


def test_it_refuses_to_load_elsewhere(site, python):
    done = python("-c", "import counter", cwd=site)
    assert "ImportError" in done.stderr and "loads_only_under_torchport_run" in done.stderr


def test_a_missing_compiler_is_named_without_a_traceback(site, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    with pytest.raises(BuildFailed) as raised:
        Builder(find_installer(tmp_path), [], tmp_path).wheel(site.parent / "project", editable=False, keeps_cuda=True)
    assert raised.value.reason.startswith("the CUDA extension 'counter' needs a C++ compiler")
