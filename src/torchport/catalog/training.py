"""Optimizers, layers and monitors that need CUDA, and their stand-ins."""

from torchport.catalog.record import Package

PACKAGES = (
    Package(
        imports=("apex",),
        listed_as=("apex", "nvidia-apex", "NVIDIA/apex"),
        needs_cuda=True,
        stand_in={
            "apex": (),
            "apex.amp": ("torchport.standins.apex.amp", "torchport.standins.apex.amp:_amp_state"),
            "apex.parallel": ("torchport.standins.apex.parallel",),
            "apex.parallel.distributed": (
                "torchport.standins.apex.parallel:DistributedDataParallel",
                "torchport.standins.apex.parallel:Reducer",
            ),
            "apex.parallel.LARC": ("torchport.standins.apex.larc",),
            "apex.parallel.optimized_sync_batchnorm": ("torchport.standins.apex.parallel:SyncBatchNorm",),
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
        stand_in={
            "pynvml": (
                "torchport.standins.nvml.pynvml",
                "torchport.standins.nvml.sensors",
                "torchport.standins.nvml.errors",
            )
        },
        advice="Only memory and naming queries have a meaning on this device; skip the others.",
        patches={"pynvml": "torchport.standins.nvml.installed:answer_without_driver"},
    ),
    Package(
        imports=("bitsandbytes",),
        pypi=("bitsandbytes",),
        tried=("0.49", "0.50"),
        oldest_portable="0.49",
        patches={"bitsandbytes.functional": "torchport.integrations.bitsandbytes.optimizers:supply_optimizers"},
        sees_real_device=("bitsandbytes",),
    ),
    Package(
        imports=("adam_atan2", "adam_atan2_backend"),
        pypi=("adam-atan2",),
        listed_as=("imoneoi/adam-atan2",),
        needs_cuda=True,
        stand_in={
            "adam_atan2": ("torchport.standins.adam_atan2",),
            "adam_atan2.adam_atan2": ("torchport.standins.adam_atan2",),
            "adam_atan2_backend": ("torchport.standins.adam_atan2:adam_atan2_cuda_impl_",),
        },
        advice="Use adam_atan2.AdamATan2.",
    ),
    Package(
        imports=("GPUtil",),
        pypi=("GPUtil",),
        tried=("1.4",),
        patches={"GPUtil.GPUtil": "torchport.integrations.gputil:accept_unknown_load"},
    ),
    Package(imports=("amp_C",), needs_cuda=True),
)
