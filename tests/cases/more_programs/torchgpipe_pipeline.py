# needs: torchgpipe==0.0.7
"""Pipeline parallelism: worker threads, copy streams, and checkpointing that restores the CUDA random state."""
import copy

import torch
from torch import nn
from torchgpipe import GPipe
from torchgpipe.balance import balance_by_size, balance_by_time

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
x = torch.randn(16, 8)
assert sum(balance_by_size(2, model, x)) == sum(balance_by_time(2, model, x, timeout=0.05)) == 5
piped = GPipe(copy.deepcopy(model), balance=[2, 3], devices=[0, 0], chunks=4)
out = piped(x.to(piped.devices[0]))
out.square().sum().backward()
model(x).square().sum().backward()
assert out.is_cuda
for ours, reference in zip(piped.parameters(), model.parameters(), strict=True):
    assert torch.allclose(ours.grad.cpu(), reference.grad, atol=1e-4)

dropped = GPipe(nn.Sequential(nn.Dropout(0.5)), balance=[1], chunks=2, checkpoint="always")
ones = torch.ones(4, 32, device="cuda", requires_grad=True)
kept = dropped(ones)
kept.sum().backward()
assert torch.equal(ones.grad, kept), "the recomputation drew another mask"
print("OK")
