# needs: torch-hungarian==0.1.0rc2
"""Batched assignment. The package has a CPU path too, but takes a Triton kernel for a CUDA tensor."""
import torch
from torch_linear_assignment import batch_linear_assignment

cost = torch.tensor([[[8.0, 4, 7], [5, 2, 3], [9, 6, 7], [9, 4, 8]]], device="cuda")
assignment = batch_linear_assignment(cost)
assert assignment.tolist() == [[0, 2, -1, 1]] and assignment.is_cuda
print("OK")
