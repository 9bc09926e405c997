"""Fused layers, data readers and compiled extensions that lack kernels for other devices."""

from torchport.catalog.record import Package

PACKAGES = (
    Package(imports=("causal_conv1d",), pypi=("causal-conv1d",), needs_cuda=True),
    Package(imports=("mamba_ssm",), pypi=("mamba-ssm",), needs_cuda=True),
)
