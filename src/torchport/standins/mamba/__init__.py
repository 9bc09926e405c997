"""The stand-in for mamba_ssm, and what its own Python code lacks without CUDA."""
