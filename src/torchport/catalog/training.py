"""Optimizers, layers and monitors that need CUDA, and their stand-ins."""

from torchport.catalog.record import Package

PACKAGES = (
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
        imports=("pynvml",),
        pypi=("nvidia-ml-py", "pynvml"),
        stand_in={"pynvml": ("torchport.standins.nvml.pynvml",)},
        advice="Only memory and naming queries have a meaning on this device; skip the others.",
        patches={"pynvml": "torchport.standins.nvml.installed:answer_without_driver"},
    ),
    Package(imports=("bitsandbytes",), pypi=("bitsandbytes",), sees_real_device=("bitsandbytes",)),
    Package(
        imports=("GPUtil",),
        pypi=("GPUtil",),
        tried=("1.4",),
        patches={"GPUtil.GPUtil": "torchport.integrations.gputil:accept_unknown_load"},
    ),
    Package(imports=("amp_C",), needs_cuda=True),
)
