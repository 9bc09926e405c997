"""A small classifier, written the way most PyTorch code is: for CUDA only."""

import torch
from torch import nn

torch.manual_seed(0)
points = torch.randn(512, 2).cuda()
labels = (points[:, 0] * points[:, 1] > 0).long()
model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
scaler = torch.amp.GradScaler("cuda")

for _ in range(150):
    optimizer.zero_grad()
    with torch.autocast("cuda"):
        loss = nn.functional.cross_entropy(model(points), labels)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()

torch.cuda.synchronize()
accuracy = (model(points).argmax(1) == labels).float().mean().item()
print(f"accuracy {accuracy:.2f} on {points.device}")
