# needs: toma==1.1.0
"""Halves a batch until it fits. The package knows an out-of-memory error by CUDA's wording."""
import torch
from toma import toma

total, tried = torch.cuda.get_device_properties(0).total_memory, []


@toma.batch(initial_batchsize=8)
def step(batchsize):
    tried.append(batchsize)
    scratch = torch.ones(1, dtype=torch.uint8, device="cuda").repeat(total * 4096 if batchsize > 2 else 1024)
    return scratch.is_cuda


assert step() and tried == [8, 4, 2], tried
print("OK")
