"""`triton.language.extra.cuda`."""

from torchport.kernels.triton.language import libdevice
from torchport.kernels.triton.language.hints import debug_barrier, refusing

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]

gdc_wait = gdc_launch_dependents = debug_barrier  # launches never overlap here
globaltimer, num_threads, num_warps, smid = (
    refusing(f"`{name}` asks about an NVIDIA GPU's hardware")
    for name in ("globaltimer", "num_threads", "num_warps", "smid")
)
