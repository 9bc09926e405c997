"""The dtypes that the device lacks, each with its counterpart in single precision."""

import torch

SINGLE_OF = {torch.float64: torch.float32, torch.complex128: torch.complex64}
