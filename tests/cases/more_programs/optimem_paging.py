# needs: pytorch-optimem==0.0.5
"""Pages each layer onto the GPU and off again, and splits a model between the GPU and the host."""
import copy

import optimem
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)).eval()
paged, split, x = copy.deepcopy(model), copy.deepcopy(model), torch.randn(2, 3, 8, 8)
optimem.page(paged)
optimem.chunk(split, max_capacity=200)
with torch.no_grad():
    out = paged(x.cuda())
    assert out.is_cuda and torch.allclose(out.cpu(), model(x), atol=1e-3)
    assert torch.allclose(split(x), model(x), atol=1e-3)
assert not any(p.is_cuda for p in paged.parameters())
assert [p.is_cuda for p in split.parameters()] == [True] * 4 + [False] * 2
print("OK")
