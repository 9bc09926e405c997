"""What the device refuses, and how it says so."""

import torch

HOST = torch.device("cpu")
SINGLE_OF = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def is_refusal(error: BaseException) -> bool:
    """Whether this is one of the device's several errors about double precision."""
    if not isinstance(error, TypeError | RuntimeError):
        return False
    text = str(error)
    if text.startswith(("Undefined type Double", "Undefined type ComplexDouble")):  # a download, from torch 2.15 on
        return True
    return "MPS" in text and ("float64" in text or "ComplexDouble" in text)
