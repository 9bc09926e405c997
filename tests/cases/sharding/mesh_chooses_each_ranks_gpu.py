# Ranks that start themselves and never call set_device: the mesh gives each its GPU. Needs two GPUs on real CUDA.
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


def work(rank):
    dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cuda", (2,))
    total = torch.tensor([rank + 1.0], device="cuda")
    dist.all_reduce(total, group=mesh.get_group())
    assert total.item() == 3.0 and total.device.index == rank
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
