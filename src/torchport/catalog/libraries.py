"""Other libraries that install anywhere, and are patched or see the real device."""

from torchport.catalog.record import Package

_OUT_OF_MEMORY = "torchport.integrations.out_of_memory:recognize_other_devices"
# Programs hand these "cuda" and may never import torch, so the patch of their top module needs none.
PATCHED_WITHOUT_TORCH = ("ctranslate2", "faiss", "onnxruntime")

PACKAGES = (
    Package(
        imports=("breakable_cuda_graphs",),
        pypi=("breakable-cuda-graphs",),
        tried=("0.1",),
        patches={"breakable_cuda_graphs": "torchport.integrations.tensor_aliases:supply_bindings"},
    ),
    Package(
        imports=("ctranslate2",),
        pypi=("ctranslate2",),
        tried=("4.9",),
        patches={"ctranslate2": "torchport.integrations.ctranslate2:run_on_cpu"},
    ),
    Package(
        imports=("deepspeed",),
        pypi=("deepspeed",),
        tried=("0.16", "0.20"),
        patches={
            "deepspeed.accelerator.mps_accelerator": "torchport.integrations.deepspeed.accelerator:complete_mps",
            "deepspeed.ops.adam.cpu_adam": "torchport.integrations.deepspeed.adam:supply_ops",
            "deepspeed.ops.adam.fused_adam": "torchport.integrations.deepspeed.adam:supply_ops",
        },
        sees_real_device=("deepspeed",),  # its accelerator for CUDA compiles CUDA ops
    ),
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
    Package(
        imports=("torchaudio",),
        pypi=("torchaudio",),
        sees_real_device=("torchaudio._extension",),
        unstated_requirements={"2.11.0": "torch>=2.11"},
    ),
    Package(imports=("torchvision",), pypi=("torchvision",), sees_real_device=("torchvision.extension",)),
)
