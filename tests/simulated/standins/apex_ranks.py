"""Two ranks with apex.parallel get the gradients and statistics of one process that has the whole batch."""

import copy
import datetime
import os
import sys

import pytest
import torch
import torch.distributed as dist
from apex import amp
from apex.parallel import DistributedDataParallel, Reducer, SyncBatchNorm, convert_syncbn_model
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torchport.core.errors import NotPortableError

child = os.fork()  # before the device is used, and cheaper than a launcher with two interpreters
rank = int(child == 0)
dist.init_process_group("nccl", f"file://{sys.argv[1]}", datetime.timedelta(seconds=120), world_size=2, rank=rank)
torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).cuda()
model.rare = nn.Parameter(torch.ones(1, device="cuda"))
model = convert_syncbn_model(model)
model, optimizer = amp.initialize(model, torch.optim.SGD(model.parameters(), 0.1), opt_level="O0", loss_scale=4)
parallel = DistributedDataParallel(model, message_size=8, gradient_predivide_factor=2.0)
torch.manual_seed(0)
whole = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).cuda()
for x in torch.randn(2, 2, 5, 3, device="cuda"):
    whole(x.flatten(0, 1)).square().mean().backward()
    with amp.scale_loss(parallel(x[rank]).square().mean() + (model.rare.sum() if rank else 0), optimizer) as loss:
        loss.backward()
assert isinstance(model[1], SyncBatchNorm) and model.rare.grad.item() == 1
assert_close(*([each.grad for layer in layers for each in layer.parameters()] for layers in (model, whole)))
assert_close(model[1].running_var, whole[1].running_var)

parallel.disable_allreduce()
model.zero_grad()
(model.rare * rank).sum().backward()
assert model.rare.grad.item() == rank
Reducer(model).reduce()
assert model.rare.grad.item() == 0.5

parallel.enable_allreduce()
twin = copy.deepcopy(parallel)
twin.zero_grad()
(twin.module.rare * rank).sum().backward()
assert twin.module.rare.grad.item() == 0.5


class Checkpointed(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = checkpoint(layer, x, use_reentrant=True)
        return {"out": x}


layers = Checkpointed(nn.Linear(3, 3), nn.Linear(3, 3)).cuda()
summing = DistributedDataParallel(layers, gradient_average=False)
alone = nn.Sequential(*copy.deepcopy(layers))
alone(x).sum().backward()
failing = x[rank].clone().requires_grad_()
failing.register_hook(lambda _: 1 / 0)
with pytest.raises(ZeroDivisionError):
    summing(failing)["out"].sum().backward()
layers.zero_grad()
summing(x[rank].clone().requires_grad_())["out"].sum().backward()
assert_close(*([each.grad for each in module.parameters()] for module in (layers, alone)))
with pytest.raises(NotPortableError, match="nested backward pass"):
    layers(x[rank].clone().requires_grad_())["out"].sum().backward()

last, extra = SyncBatchNorm(3, channel_last=True, fuse_relu=True).cuda(), torch.randn(5, 3, device="cuda")
want = (x - x.mean((0, 1))) / (x.var((0, 1), correction=0) + 1e-5).sqrt()
assert_close(last(x[rank][None], extra[None])[0], (want[rank] + extra).relu())
print("agreed", flush=True)
dist.destroy_process_group()
if child:
    os.waitpid(child, 0)
