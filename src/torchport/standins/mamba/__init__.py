"""The stand-in for mamba_ssm, and what its own Python code lacks without CUDA."""

__version__ = "2.3.2+torchport"
