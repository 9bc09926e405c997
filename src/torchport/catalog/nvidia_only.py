"""Packages that cannot work without an NVIDIA GPU, and have no stand-in."""

from torchport.catalog.record import Package

# Patterns (fnmatch) for the distributions of NVIDIA's own libraries and tools, which only a CUDA build loads.
NVIDIA_LIBRARIES = (
    "cuda-bindings",
    "cuda-core",
    "cuda-pathfinder",
    "cuda-toolkit",
    "cudatoolkit*",
    "cudnn",
    "cutensor*",
    "jax-cuda*",
    "nccl",
    "nvidia-*-cu[0-9]*",
    "nvidia-cublas*",
    "nvidia-cuda-*",
    "nvidia-cudnn*",
    "nvidia-cufft*",
    "nvidia-cufile*",
    "nvidia-curand*",
    "nvidia-cusolver*",
    "nvidia-cusparse*",
    "nvidia-cutlass*",
    "nvidia-nccl*",
    "nvidia-nvjitlink*",
    "nvidia-nvshmem*",
    "nvidia-nvtx*",
    "nvidia-nvvm*",
    "nvidia-pyindex",  # its installation adds NVIDIA's index to the user's pip.conf
    "pytorch-cuda",
    "pytorch-triton*",
    "triton-nightly",
    "triton-windows",
)

_PLAIN_TORCH = "Use the project's plain PyTorch path, if it has one."
_GENERATE = "Generate with transformers, or serve the model with llama.cpp or mlx-lm."
_RUN_UNCOMPILED = "Run the PyTorch model itself, or export it for onnxruntime or Core ML."
_UNQUANTIZED = "Load the model's unquantized weights, or quantize them with bitsandbytes."
_SPLATS = "Train with a Metal implementation of Gaussian splatting, such as OpenSplat or Brush."


def _record(name: str, alternative: str, pypi: str = "", listed_as: str = "") -> Package:
    return Package(
        (name,), tuple(pypi.split()), needs_cuda=True, listed_as=tuple(listed_as.split()), alternative=alternative
    )


PACKAGES = (
    _record("awq_ext", _UNQUANTIZED, "autoawq-kernels"),
    _record("cuda", "Rewrite that part with torch, or make it optional.", "cuda-python"),
    _record("cudf", "Use pandas or polars.", "cudf-cu12", "cudf"),
    _record("cuml", "Use scikit-learn.", "cuml-cu12", "cuml"),
    _record("deep_ep", "Use torch.distributed's all-to-all.", listed_as="deep-ep deepseek-ai/DeepEP"),
    _record("deep_gemm", "Use torch.matmul in bfloat16.", listed_as="deep-gemm deepseek-ai/DeepGEMM"),
    _record("diff_gaussian_rasterization", _SPLATS, listed_as="diff-gaussian-rasterization"),
    _record("exllamav2", _GENERATE, "exllamav2"),
    _record("flashinfer", _GENERATE, "flashinfer-python flashinfer-cubin", "flashinfer"),
    _record("fused_ssim", "Use torchmetrics' SSIM.", listed_as="fused-ssim"),
    _record("isaacgym", "Simulate with MuJoCo or Genesis.", listed_as="isaacgym isaacgymenvs isaacsim"),
    _record("kaolin", "Use PyTorch3D or trimesh.", listed_as="kaolin"),
    _record("lmdeploy", _GENERATE, "lmdeploy"),
    _record("nvdiffrast", "Render with PyTorch3D on the CPU.", listed_as="nvdiffrast"),
    _record("nvidia.dali", "Load data with torch's DataLoader.", "nvidia-dali-cuda120", "nvidia-dali"),
    _record("quack", _PLAIN_TORCH, "quack-kernels"),
    _record("sgl_kernel", _GENERATE, "sgl-kernel"),
    _record("simple_knn", "Find neighbours with scipy.spatial.KDTree.", listed_as="simple-knn"),
    _record("tensorrt", _RUN_UNCOMPILED, "tensorrt", "nvidia-tensorrt"),
    _record("tensorrt_llm", _GENERATE, "tensorrt-llm"),
    _record(
        "tinycudann",
        "Use the project's PyTorch hash grid and MLP, if it has them.",
        listed_as="tinycudann tiny-cuda-nn",
    ),
    _record("torch_tensorrt", _RUN_UNCOMPILED, "torch-tensorrt"),
    _record(
        "transformer_engine",
        "Use torch.nn's layers in bfloat16.",
        "transformer-engine transformer-engine-torch",
        "NVIDIA/TransformerEngine",
    ),
    _record("vllm", _GENERATE, "vllm", "vllm-flash-attn"),
)
