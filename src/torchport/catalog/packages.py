"""One record per third-party package."""

from torchport.catalog.record import Package

_USE_SDPA = "Use torch.nn.functional.scaled_dot_product_attention and plain torch layers."
_REWRITE = "Rewrite that part with torch or NumPy, or make it optional."
_OUT_OF_MEMORY = "torchport.integrations.out_of_memory:recognize_other_devices"
_TRANSFORMERS = "torchport.integrations.transformers"
_TRANSFORMERS_KERNELS = "torchport.integrations.transformers_kernels"

PACKAGES = (
    # Packages that have a stand-in.
    Package(
        imports=("apex",),
        needs_cuda=True,
        stand_in={
            "apex": (),
            "apex.optimizers": ("torchport.standins.apex.optimizers",),
            "apex.optimizers.fused_adagrad": ("torchport.standins.apex.optimizers:FusedAdagrad",),
            "apex.optimizers.fused_adam": ("torchport.standins.apex.optimizers:FusedAdam",),
            "apex.optimizers.fused_lamb": ("torchport.standins.apex.optimizers:FusedLAMB",),
            "apex.optimizers.fused_novograd": ("torchport.standins.apex.optimizers:FusedNovoGrad",),
            "apex.optimizers.fused_sgd": ("torchport.standins.apex.optimizers:FusedSGD",),
            "apex.normalization": ("torchport.standins.apex.norms",),
            "apex.normalization.fused_layer_norm": ("torchport.standins.apex.norms",),
        },
        advice="Use torch.amp, torch.optim and torch.nn, which took over apex's features.",
    ),
    Package(
        imports=("flash_attn",),
        pypi=("flash-attn",),
        needs_cuda=True,
        stand_in={
            "flash_attn": ("torchport.standins.flash_attn.interface",),
            "flash_attn.flash_attn_interface": ("torchport.standins.flash_attn.interface",),
            "flash_attn.bert_padding": ("torchport.standins.flash_attn.padding",),
            "flash_attn.layers": (),
            "flash_attn.layers.rotary": ("torchport.standins.flash_attn.rotary",),
        },
        advice=_USE_SDPA,
    ),
    Package(
        imports=("pynvml",),
        pypi=("nvidia-ml-py", "pynvml"),
        stand_in={"pynvml": ("torchport.standins.nvml.pynvml",)},
        advice="Only memory and naming queries have a meaning on this device; skip the others.",
        patches={"pynvml": "torchport.standins.nvml.installed:answer_without_driver"},
    ),
    Package(
        imports=("triton",),
        pypi=("triton",),
        needs_cuda=True,
        stand_in={"triton": ()},
        other_names="torchport.kernels.triton.definitions:attribute",
        patches={"triton.runtime.jit": "torchport.kernels.triton.installed:refuse_launches"},
    ),
    Package(
        imports=("xformers",),
        pypi=("xformers",),
        needs_cuda=True,
        stand_in={
            "xformers": ("torchport.standins.xformers.ops:__version__",),
            "xformers.ops": ("torchport.standins.xformers.ops", "torchport.standins.xformers.biases"),
            "xformers.ops.fmha": ("torchport.standins.xformers.ops", "torchport.standins.xformers.biases"),
            "xformers.ops.fmha.attn_bias": ("torchport.standins.xformers.biases",),
        },
        advice=_USE_SDPA,
    ),
    # Packages that run kernels on NVIDIA hardware.
    Package(
        imports=("cupy", "cupyx"),
        pypi=("cupy", "cupy-cuda11x", "cupy-cuda12x"),
        needs_cuda=True,
        advice=_REWRITE,
        patches={"cupy": "torchport.kernels.cupy:refuse_launches"},
    ),
    Package(imports=("numba",), pypi=("numba",), patches={"numba.cuda": "torchport.kernels.numba:refuse_launches"}),
    Package(imports=("pycuda",), pypi=("pycuda",), needs_cuda=True, advice=_REWRITE),
    Package(
        imports=("torch",),
        pypi=("torch",),
        patches={"torch.utils.cpp_extension": "torchport.kernels.cuda_cpp.extensions:refuse_cuda_sources"},
    ),
    # Libraries that install anywhere, and are patched or see the real device.
    Package(imports=("bitsandbytes",), pypi=("bitsandbytes",), sees_real_device=("bitsandbytes",)),
    Package(
        imports=("breakable_cuda_graphs",),
        pypi=("breakable-cuda-graphs",),
        tried=("0.1",),
        patches={"breakable_cuda_graphs": "torchport.integrations.tensor_aliases:supply_bindings"},
    ),
    Package(
        imports=("GPUtil",),
        pypi=("GPUtil",),
        tried=("1.4",),
        patches={"GPUtil.GPUtil": "torchport.integrations.gputil:accept_unknown_load"},
    ),
    Package(imports=("kernels",), pypi=("kernels",), tried=("0.19",), sees_real_device=("kernels",)),
    Package(
        imports=("lightning", "pytorch_lightning"),
        pypi=("lightning", "pytorch-lightning"),
        tried=("2.6",),
        patches={
            "lightning.pytorch.utilities.memory": _OUT_OF_MEMORY,
            "pytorch_lightning.utilities.memory": _OUT_OF_MEMORY,
        },
    ),
    Package(imports=("toma",), pypi=("toma",), tried=("1.1",), patches={"toma": _OUT_OF_MEMORY}),
    # These two compare their own CUDA version with torch's as they load.
    Package(imports=("torchaudio",), pypi=("torchaudio",), sees_real_device=("torchaudio._extension",)),
    Package(imports=("torchvision",), pypi=("torchvision",), sees_real_device=("torchvision.extension",)),
    Package(
        imports=("transformers",),
        pypi=("transformers",),
        tried=("4.42", "4.57", "5.27"),
        patches={
            "transformers.dynamic_module_utils": f"{_TRANSFORMERS_KERNELS}:allow_stand_in_imports",
            "transformers.integrations.hub_kernels": f"{_TRANSFORMERS_KERNELS}:skip_hub_kernels",
            "transformers.modeling_utils": f"{_TRANSFORMERS_KERNELS}:portable_flash_attention",
            "transformers.models.mra.modeling_mra": f"{_TRANSFORMERS_KERNELS}:refuse_mra",
            "transformers.models.rwkv.modeling_rwkv": f"{_TRANSFORMERS_KERNELS}:skip_model_kernel",
            "transformers.models.yoso.modeling_yoso": f"{_TRANSFORMERS_KERNELS}:skip_model_kernel",
        },
        patches_always={
            "transformers.generation.utils": f"{_TRANSFORMERS}:infer_attention_mask",
            "transformers.pipelines.base": f"{_TRANSFORMERS}:settable_pipeline_device",
        },
        sees_real_device=(
            "transformers.integrations.hub_kernels",
            "transformers.integrations.moe",
            "transformers.quantizers",
            "transformers.utils.kernel_config",
        ),
    ),
    # Packages that only the linter knows.
    Package(imports=("amp_C",), needs_cuda=True),
    Package(imports=("causal_conv1d",), pypi=("causal-conv1d",), needs_cuda=True),
    Package(imports=("cuda",), pypi=("cuda-python",), needs_cuda=True),
    Package(imports=("cudf",), pypi=("cudf-cu12",), needs_cuda=True),
    Package(imports=("cuml",), pypi=("cuml-cu12",), needs_cuda=True),
    Package(imports=("deep_gemm",), needs_cuda=True),
    Package(imports=("flash_attn_interface",), needs_cuda=True),
    Package(imports=("flashinfer",), pypi=("flashinfer-python",), needs_cuda=True),
    Package(imports=("mamba_ssm",), pypi=("mamba-ssm",), needs_cuda=True),
    Package(imports=("nvidia.dali",), pypi=("nvidia-dali-cuda120",), needs_cuda=True),
    Package(imports=("tensorrt",), pypi=("tensorrt",), needs_cuda=True),
    Package(imports=("tinycudann",), needs_cuda=True),
    Package(imports=("torch_tensorrt",), pypi=("torch-tensorrt",), needs_cuda=True),
    Package(imports=("transformer_engine",), pypi=("transformer-engine",), needs_cuda=True),
)
