"""Hugging Face's libraries."""

from torchport.catalog.record import Package

_TRANSFORMERS = "torchport.integrations.transformers"
_TRANSFORMERS_KERNELS = "torchport.integrations.transformers_kernels"
_TRANSFORMERS_MEMORY = "torchport.integrations.transformers_memory"

PACKAGES = (
    Package(imports=("kernels",), pypi=("kernels",), tried=("0.19",), sees_real_device=("kernels",)),
    Package(imports=("peft",), pypi=("peft",), breaks_in_minor_releases=True),
    Package(imports=("pyarrow",), pypi=("pyarrow",), needs_numpy_2_from="26"),  # datasets brings it
    Package(
        imports=("transformers",),
        pypi=("transformers",),
        tried=("4.42", "4.57", "5.27"),
        checks_requirements=True,
        patches={
            "transformers": f"{_TRANSFORMERS_MEMORY}:read_checkpoints_unmapped",
            "transformers.dynamic_module_utils": f"{_TRANSFORMERS_KERNELS}:allow_stand_in_imports",
            "transformers.generation.continuous_batching.initialization": f"{_TRANSFORMERS_MEMORY}:size_batching_cache",
            "transformers.integrations.hub_kernels": f"{_TRANSFORMERS_KERNELS}:skip_hub_kernels",
            "transformers.modeling_utils": f"{_TRANSFORMERS_KERNELS}:portable_flash_attention",
            "transformers.models.mra.modeling_mra": f"{_TRANSFORMERS_KERNELS}:refuse_mra",
            "transformers.models.rwkv.modeling_rwkv": f"{_TRANSFORMERS_KERNELS}:skip_model_kernel",
            "transformers.models.yoso.modeling_yoso": f"{_TRANSFORMERS_KERNELS}:skip_model_kernel",
            "transformers.utils.import_utils": f"{_TRANSFORMERS_KERNELS}:skip_linear_attention",
        },
        patches_always={
            "transformers.generation.utils": f"{_TRANSFORMERS}:infer_attention_mask",
            "transformers.modeling_utils": "torchport.integrations.allocator_warmup:skip_warmup",
            "transformers.pipelines.base": f"{_TRANSFORMERS}:settable_pipeline_device",
        },
        sees_real_device=(
            "transformers.integrations.hub_kernels",
            "transformers.integrations.moe",
            "transformers.quantizers",
            "transformers.utils.kernel_config",
        ),
    ),
)
