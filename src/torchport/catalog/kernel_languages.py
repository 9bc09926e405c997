"""Packages in which a program writes its own GPU code."""

from torchport.catalog.record import Package

_REWRITE = "Rewrite that part with torch or NumPy, or make it optional."

PACKAGES = (
    Package(
        imports=("cupy", "cupyx"),
        pypi=("cupy", "cupy-cuda11x", "cupy-cuda12x"),
        needs_cuda=True,
        advice=_REWRITE,
        patches={"cupy": "torchport.kernels.cupy:refuse_launches"},
    ),
    Package(imports=("numba",), pypi=("numba",), patches={"numba.cuda": "torchport.kernels.numba:refuse_launches"}),
    Package(imports=("pycuda",), pypi=("pycuda",), needs_cuda=True, advice=_REWRITE),
    # https://github.com/tile-ai/tilelang/issues/2040, and /2367 for the abort on import
    Package(
        imports=("tilelang",),
        pypi=("tilelang",),
        unstated_requirements={"0.1.8": "apache-tvm-ffi<0.1.10", "0.1.11": "apache-tvm-ffi<0.1.12"},
    ),
)
