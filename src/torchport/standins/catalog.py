"""Which modules have a stand-in, and where in this package their names come from."""

# module -> sources. "file" gives that file's `__all__`; "file:name" gives just that name.
CATALOG: dict[str, tuple[str, ...]] = {
    "flash_attn": ("flash_attn.interface",),
    "flash_attn.flash_attn_interface": ("flash_attn.interface",),
    "flash_attn.bert_padding": ("flash_attn.padding",),
    "flash_attn.layers": (),
    "flash_attn.layers.rotary": ("flash_attn.rotary",),
    "xformers": ("xformers.ops:__version__",),
    "xformers.ops": ("xformers.ops", "xformers.biases"),
    "xformers.ops.fmha": ("xformers.ops", "xformers.biases"),
    "xformers.ops.fmha.attn_bias": ("xformers.biases",),
    "apex": (),
    "apex.optimizers": ("apex.optimizers",),
    "apex.optimizers.fused_adagrad": ("apex.optimizers:FusedAdagrad",),
    "apex.optimizers.fused_adam": ("apex.optimizers:FusedAdam",),
    "apex.optimizers.fused_lamb": ("apex.optimizers:FusedLAMB",),
    "apex.optimizers.fused_novograd": ("apex.optimizers:FusedNovoGrad",),
    "apex.optimizers.fused_sgd": ("apex.optimizers:FusedSGD",),
    "apex.normalization": ("apex.norms",),
    "apex.normalization.fused_layer_norm": ("apex.norms",),
    "pynvml": ("nvml.pynvml",),
}

# What to do about a name that a package's stand-in lacks.
ADVICE = {
    "flash_attn": "Use torch.nn.functional.scaled_dot_product_attention and plain torch layers.",
    "xformers": "Use torch.nn.functional.scaled_dot_product_attention and plain torch layers.",
    "apex": "Use torch.amp, torch.optim and torch.nn, which took over apex's features.",
    "pynvml": "Only memory and naming queries have a meaning on this device; skip the others.",
}

# These only run kernels on NVIDIA hardware, so nothing can stand in for them.
UNPORTABLE = ("cupy", "cupyx", "pycuda")
