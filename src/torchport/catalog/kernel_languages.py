"""Packages in which a program writes its own GPU code."""

from torchport.catalog.record import Package

_REWRITE = "Rewrite that part with torch or NumPy, or make it optional."
_CUPY = "torchport.standins.cupy"
_CUPY_CUDA = "Device ExternalStream Stream compile_with_cache get_cuda_path get_current_stream"
_SCALARS = "bool_ float16 float32 float64 int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 uintp"

PACKAGES = (
    Package(
        imports=("cupy",),
        pypi=("cupy", "cupy-cuda11x", "cupy-cuda12x"),
        needs_cuda=True,
        stand_in={
            "cupy": (_CUPY, *(f"numpy:{name}" for name in _SCALARS.split())),
            "cupy.cuda": tuple(f"{_CUPY}:{name}" for name in _CUPY_CUDA.split()),
            "cupy.util": (f"{_CUPY}:memoize",),
            "cupy._util": (f"{_CUPY}:memoize",),
        },
        is_last_resort=True,
        alternative="Its arrays do not work: use torch or NumPy for those.",
        advice=_REWRITE,
        patches={"cupy": "torchport.kernels.cuda_cpp.pointers:follow_data_pointers"},
    ),
    Package(imports=("cupyx",), needs_cuda=True, advice=_REWRITE),
    Package(
        imports=("numba",),
        pypi=("numba",),
        tried=("0.68",),
        patches={"numba.cuda": "torchport.kernels.numba.patch:run_on_host"},
    ),
    Package(imports=("pycuda",), pypi=("pycuda",), needs_cuda=True, advice=_REWRITE),
    # https://github.com/tile-ai/tilelang/issues/2040, and /2367 for the abort on import
    Package(
        imports=("tilelang",),
        pypi=("tilelang",),
        unstated_requirements={"0.1.8": "apache-tvm-ffi<0.1.10", "0.1.11": "apache-tvm-ffi<0.1.12"},
    ),
    Package(imports=("torch",), pypi=("torch",)),  # so `install` takes torch==X+cu124 for PyPI's torch
)
