"""Packages that cannot work without an NVIDIA GPU, and have no stand-in."""

from torchport.catalog.record import Package

PACKAGES = (
    Package(imports=("cuda",), pypi=("cuda-python",), needs_cuda=True),
    Package(imports=("cudf",), pypi=("cudf-cu12",), needs_cuda=True),
    Package(imports=("cuml",), pypi=("cuml-cu12",), needs_cuda=True),
    Package(imports=("deep_gemm",), needs_cuda=True),
    Package(imports=("flashinfer",), pypi=("flashinfer-python",), needs_cuda=True),
    Package(imports=("nvidia.dali",), pypi=("nvidia-dali-cuda120",), needs_cuda=True),
    Package(imports=("tensorrt",), pypi=("tensorrt",), needs_cuda=True),
    Package(imports=("tinycudann",), needs_cuda=True),
    Package(imports=("torch_tensorrt",), pypi=("torch-tensorrt",), needs_cuda=True),
    Package(imports=("transformer_engine",), pypi=("transformer-engine",), needs_cuda=True),
)
