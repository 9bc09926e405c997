"""Attention as fused CUDA kernels define it, for torch's private ops and for the stand-ins of attention packages."""
