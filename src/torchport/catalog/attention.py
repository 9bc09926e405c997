"""Attention packages that need CUDA, and their stand-ins."""

from torchport.catalog.record import Package

_USE_SDPA = "Use torch.nn.functional.scaled_dot_product_attention and plain torch layers."

PACKAGES = (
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
    Package(imports=("flash_attn_interface",), needs_cuda=True),
)
