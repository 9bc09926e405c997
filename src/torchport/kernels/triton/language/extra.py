"""`triton.language.extra`."""

from torchport.kernels.triton.language import cuda, libdevice

__all__ = ["cuda", "libdevice"]
