"""Attention packages that need CUDA, and their stand-ins."""

from torchport.catalog.record import Package

_USE_SDPA = "Use torch.nn.functional.scaled_dot_product_attention and plain torch layers."
_FLASH, _XFORMERS = "torchport.standins.flash_attn", "torchport.standins.xformers"
_FMHA = (f"{_XFORMERS}.ops", f"{_XFORMERS}.biases")
_DIFFUSERS = "torchport.integrations.diffusers_attention"


def _names(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"{module}:{name}" for name in names.split())


PACKAGES = (
    Package(
        imports=("flash_attn",),
        pypi=("flash-attn",),
        listed_as=("flash-attention", "Dao-AILab/flash-attention", "HazyResearch/flash-attention"),
        brings=("einops",),
        needs_cuda=True,
        stand_in={
            "flash_attn": (f"{_FLASH}.interface",),
            "flash_attn.flash_attn_interface": (f"{_FLASH}.interface", f"{_FLASH}.passes"),
            "flash_attn.bert_padding": (f"{_FLASH}.padding",),
            "flash_attn.layers": (),
            "flash_attn.layers.rotary": (f"{_FLASH}.rotary", f"{_FLASH}.rotary:apply_rotary", f"{_FLASH}.rotary_layer"),
            "flash_attn.losses": (),
            "flash_attn.losses.cross_entropy": (f"{_FLASH}.losses",),
            "flash_attn.modules": (),
            "flash_attn.modules.mha": (f"{_FLASH}.mha", f"{_FLASH}.inner_attention"),
            "flash_attn.modules.mlp": _names(f"{_FLASH}.dense", "FusedMLP GatedMlp Mlp"),
            "flash_attn.ops": (),
            "flash_attn.ops.activations": (f"{_FLASH}.dense:swiglu",),
            "flash_attn.ops.fused_dense": _names(f"{_FLASH}.dense", "FusedDense FusedMLP fused_dense_func"),
            "flash_attn.ops.layer_norm": _names(
                f"{_FLASH}.dropout_norms",
                "DropoutAddLayerNorm dropout_add_layer_norm dropout_add_layer_norm_parallel_residual layer_norm",
            ),
            "flash_attn.ops.rms_norm": _names(
                f"{_FLASH}.dropout_norms",
                "DropoutAddRMSNorm RMSNorm dropout_add_rms_norm dropout_add_rms_norm_parallel_residual rms_norm",
            ),
            "flash_attn.ops.triton": (),
            "flash_attn.ops.triton.cross_entropy": (f"{_FLASH}.losses:cross_entropy_loss",),
            "flash_attn.ops.triton.layer_norm": (f"{_FLASH}.norms",),
            "flash_attn.ops.triton.rotary": (f"{_FLASH}.rotary:apply_rotary",),
        },
        advice=_USE_SDPA,
        patches={"diffusers.models.attention_dispatch": f"{_DIFFUSERS}:serve_backends"},
    ),
    Package(
        imports=("flash_attn_interface", "flash_attn_3"),
        listed_as=("flash-attn-3", "flash-attn-interface", "flashattn-hopper", "Dao-AILab/flash-attention/hopper"),
        needs_cuda=True,
        stand_in={
            "flash_attn_interface": (f"{_FLASH}.version_3",),
            "flash_attn_3": (f"{_FLASH}.version_3",),
            "flash_attn_3.flash_attn_interface": (f"{_FLASH}.version_3",),
        },
        advice=_USE_SDPA,
        patches={"kernels": "torchport.integrations.hub_attention:serve_attention_kernels"},
    ),
    Package(
        imports=("sageattention",),
        pypi=("sageattention",),
        listed_as=("thu-ml/SageAttention",),
        needs_cuda=True,
        stand_in={
            "sageattention": ("torchport.standins.sageattention",),
            "sageattention.core": ("torchport.standins.sageattention",),
        },
        advice=_USE_SDPA,
    ),
    Package(
        imports=("xformers",),
        pypi=("xformers",),
        listed_as=("facebookresearch/xformers",),
        needs_cuda=True,
        stand_in={
            "xformers": (f"{_XFORMERS}.ops:__version__",),
            "xformers.ops": (*_FMHA, f"{_XFORMERS}.indexing", f"{_XFORMERS}.swiglu"),
            "xformers.ops.fmha": _FMHA,
            "xformers.ops.fmha.attn_bias": (f"{_XFORMERS}.biases",),
            "xformers.ops.fmha.cutlass": _names(f"{_XFORMERS}.ops", "BwOp FwOp"),
            "xformers.ops.fmha.flash": _names(f"{_XFORMERS}.ops", "BwOp FwOp"),
            "xformers.ops.indexing": (f"{_XFORMERS}.indexing",),
            "xformers.ops.swiglu_op": (f"{_XFORMERS}.swiglu",),
        },
        advice=_USE_SDPA,
        patches={
            "diffusers.models.attention": f"{_DIFFUSERS}:serve_xformers",
            "diffusers.models.attention_processor": f"{_DIFFUSERS}:serve_xformers",
        },
    ),
)
