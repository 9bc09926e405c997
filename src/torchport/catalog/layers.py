"""Fused layers, data readers and compiled extensions that lack kernels for other devices."""

from torchport.catalog.record import Package

_CONVOLUTION, _MAMBA, _DECORD = (f"torchport.standins.{name}" for name in ("causal_conv1d", "mamba", "decord"))
_MAMBA_TRITON = {
    "mamba_ssm.ops.triton.layer_norm": (f"{_MAMBA}.norms",),
    "mamba_ssm.ops.triton.layernorm": (f"{_MAMBA}.norms",),  # its name before 2.0
    "mamba_ssm.ops.triton.layernorm_gated": (f"{_MAMBA}.gated_norms",),
    "mamba_ssm.ops.triton.selective_state_update": (f"{_MAMBA}.state_update",),
    "mamba_ssm.ops.triton.ssd_combined": (f"{_MAMBA}.chunk_scan",),
}


def _names(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"{module}:{name}" for name in names.split())


PACKAGES = (
    Package(
        imports=("causal_conv1d", "causal_conv1d_cuda"),
        pypi=("causal-conv1d",),
        listed_as=("Dao-AILab/causal-conv1d",),
        needs_cuda=True,
        stand_in={
            "causal_conv1d": (f"{_CONVOLUTION}.interface", f"{_CONVOLUTION}:__version__"),
            "causal_conv1d.causal_conv1d_interface": (
                f"{_CONVOLUTION}.interface",
                f"{_CONVOLUTION}.interface:causal_conv1d_ref",
            ),
            "causal_conv1d.causal_conv1d_varlen": (f"{_CONVOLUTION}.interface:causal_conv1d_varlen_states",),
            "causal_conv1d.cpp_functions": (f"{_CONVOLUTION}.extension",),
            "causal_conv1d_cuda": _names(
                f"{_CONVOLUTION}.extension", "causal_conv1d_fwd causal_conv1d_bwd causal_conv1d_update"
            ),
        },
        advice="Use causal_conv1d.causal_conv1d_fn, or torch.nn.Conv1d.",
    ),
    Package(
        imports=("mamba_ssm", "selective_scan_cuda"),
        pypi=("mamba-ssm",),
        listed_as=("state-spaces/mamba",),
        brings=("einops", "transformers"),
        tried=("1.2", "2.2", "2.3"),
        needs_cuda=True,
        stand_in={
            "mamba_ssm": (
                f"{_MAMBA}.selective_scan",
                *_names(f"{_MAMBA}.mixers", "Mamba Mamba2"),
                f"{_MAMBA}:__version__",
            ),
            "mamba_ssm.modules": (),
            "mamba_ssm.modules.block": (f"{_MAMBA}.block:Block",),
            "mamba_ssm.modules.mamba_simple": (f"{_MAMBA}.mixers:Mamba",),
            "mamba_ssm.modules.mamba2": (f"{_MAMBA}.mixers:Mamba2",),
            "mamba_ssm.ops": (),
            "mamba_ssm.ops.selective_scan_interface": (f"{_MAMBA}.selective_scan",),
            "mamba_ssm.ops.triton": (),
            **_MAMBA_TRITON,
            "mamba_ssm.utils": (),
            "mamba_ssm.utils.generation": (f"{_MAMBA}.mixers:InferenceParams",),
            "selective_scan_cuda": (f"{_MAMBA}.extension",),
        },
        advice="Clone github.com/state-spaces/mamba and run `torchport install` on that folder: torchport then "
        "supplies only the kernels.",
        patches={
            "mamba_ssm.models.mixer_seq_simple": f"{_MAMBA}.installed:supply_extensions",
            "mamba_ssm.modules.mamba_simple": f"{_MAMBA}.installed:supply_extensions",
            "mamba_ssm.modules.mamba2": f"{_MAMBA}.installed:supply_extensions",
            "mamba_ssm.ops.selective_scan_interface": f"{_MAMBA}.installed:supply_extensions",
            **dict.fromkeys(_MAMBA_TRITON, f"{_MAMBA}.installed:replace_triton_functions"),
        },
    ),
    Package(
        imports=("decord",),
        pypi=("decord",),
        listed_as=("dmlc/decord",),
        stand_in={
            "decord": (f"{_DECORD}.reader", f"{_DECORD}.arrays", f"{_DECORD}:__version__"),
            "decord.bridge": (f"{_DECORD}.bridge",),
            "decord.ndarray": _names(f"{_DECORD}.arrays", "NDArray cpu gpu"),
            "decord.video_reader": (f"{_DECORD}.reader",),
        },
        stand_in_needs=("av>=14.1",),
        advice="Read the file with PyAV (`import av`), or build decord from its source.",
    ),
    Package(
        imports=("torch_cluster",),
        pypi=("torch-cluster",),
        patches={"torch_cluster": "torchport.integrations.torch_cluster:find_nearest_on_host"},
    ),
)
