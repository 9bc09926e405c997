"""Run by torchrun with two ranks: DDP must give the gradients of one process, and collectives their values."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
torch.manual_seed(0)
batch = torch.randn(8, 3)
alone = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1)).cuda(rank)
shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
model = nn.parallel.DistributedDataParallel(shared, device_ids=[rank], gradient_as_bucket_view=True)
for _ in range(2):  # the second step runs on rebuilt buckets
    alone(batch.cuda()).square().mean().backward()
    model(batch.chunk(2)[rank]).square().mean().backward()
torch.testing.assert_close(*([each.grad for each in net.parameters()] for net in (shared, alone)))
torch.testing.assert_close(shared.state_dict(), alone.state_dict())
assert shared[0].weight.device == torch.device("cuda", rank) and model.device_ids == [rank]

mine, theirs = torch.full((2,), float(rank), device=rank), torch.empty(2, device=rank)
for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, theirs, 1 - rank), dist.P2POp(dist.isend, mine, 1 - rank)]):
    work.wait()
assert theirs.tolist() == [1 - rank] * 2
gathered = [torch.empty_like(mine) for _ in range(2)]
dist.all_gather(gathered, mine)
assert torch.cat(gathered).tolist() == [0, 0, 1, 1]
dist.all_to_all_single(theirs, mine)
assert theirs.tolist() == [0, 1]
if sys.argv[1] == "sim":  # the host copies must be apart; on the CPU gloo gets the program's own tensors
    both = torch.arange(400_000.0, device=rank) + 10**6 * rank
    dist.all_to_all_single(both, both)
    assert torch.equal(both.cpu(), torch.cat([torch.arange(200_000.0) + 200_000 * rank + 10**6 * n for n in (0, 1)]))
dist.all_reduce(mine, dist.ReduceOp.AVG)
assert mine.tolist() == [0.5, 0.5] and dist.get_backend(dist.new_group()) == "nccl"
dist.barrier(device_ids=[rank])
dist.destroy_process_group()
print("agreed", flush=True)
