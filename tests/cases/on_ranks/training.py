"""What the cases share: a small model, and its training with and without sharding."""

import contextlib
import copy
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor

RANK, RANKS = dist.get_rank(), dist.get_world_size()
GPU = torch.device("cuda", torch.cuda.current_device())
HALF = dict(rtol=0.03, atol=0.01)


def mesh():
    return init_device_mesh("cuda", (RANKS,))


def network():
    """No size divides evenly, so that shards are padded."""
    return nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Tanh(), nn.Linear(7, 3))


def pair(make=network):
    """A model on the host, and its copy on the GPU."""
    model = make()
    return model, copy.deepcopy(model).cuda()


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def batches(steps=2):
    return torch.randn(steps, 4 * RANKS, 5, generator=torch.Generator().manual_seed(1)).cuda()


def train(model, split, clip=None, optimizer=None, steps=2):
    """Each rank takes its part of a batch if `split`. The result is the gradients' norms, if they are clipped."""
    optimizer, norms = optimizer or torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9), []
    for batch in batches(steps):
        optimizer.zero_grad()
        model(batch.chunk(RANKS)[RANK] if split else batch).float().square().mean().backward()
        if clip is not None:
            norms.append(whole(clip(model)).item())
        optimizer.step()
    return norms


def clip(model):
    return nn.utils.clip_grad_norm_(model.parameters(), 0.1)


def assert_same(model, alone, **tolerance):
    found, expected = ([whole(each.detach()).cpu() for each in net.parameters()] for net in (model, alone))
    torch.testing.assert_close(found, expected, **tolerance)


def from_all(tensor):
    parts = [torch.empty_like(tensor) for _ in range(RANKS)]
    dist.all_gather(parts, tensor.contiguous())
    return parts


@contextlib.contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory() as folder:
        names = [folder]
        dist.broadcast_object_list(names)
        yield names[0]
        dist.barrier()
