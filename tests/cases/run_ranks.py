"""Run every `case_*` function of a folder on all ranks of one nccl group. Knows nothing of torchport.

    python run_ranks.py on_ranks [WORD...]            # forks a rank for each GPU; only cases whose name has a WORD
    torchrun --nproc-per-node=2 run_ranks.py on_ranks

Rank 0 prints "PASSED of TOTAL", after each rank's failures. The exit status is 1 if any case failed.
"""

import importlib
import os
import re
import sys
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=120)  # for a rank whose partner has failed


def passes(name: str) -> bool:
    module, function = name.split(".")
    torch.manual_seed(0)
    try:
        getattr(importlib.import_module(module), function)()
    except Exception:
        print(f"FAIL {name} on rank {dist.get_rank()}:\n{traceback.format_exc()}", flush=True)
        return False
    return True


def run_rank(gpu: int, **group) -> None:
    folder, words = Path(sys.argv[1]).resolve(), sys.argv[2:]
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    names = [f"{file.stem}.{case}" for file in sorted(folder.glob("*.py"))
             for case in re.findall(r"^def (case_\w+)", file.read_text(), re.MULTILINE)]
    names = [name for name in names if not words or any(word in name for word in words)]
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl", timeout=TIMEOUT, **group)
    results = torch.tensor([passes(name) for name in names], dtype=torch.int32, device="cuda")
    dist.all_reduce(results, dist.ReduceOp.MIN)
    passed = int(results.sum())
    if dist.get_rank() == 0:
        print(f"{passed} of {len(names)}", flush=True)
    dist.destroy_process_group()
    sys.exit(0 if passed == len(names) > 0 else 1)


def main() -> None:
    if "LOCAL_RANK" in os.environ:
        run_rank(int(os.environ["LOCAL_RANK"]))
    for module in ("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.checkpoint"):
        importlib.import_module(module)  # once, so that each fork starts warm
    with tempfile.TemporaryDirectory() as folder:
        group = dict(init_method=f"file://{folder}/store", world_size=torch.cuda.device_count())
        torch.multiprocessing.start_processes(
            lambda gpu: run_rank(gpu, rank=gpu, **group), nprocs=group["world_size"], start_method="fork"
        )


if __name__ == "__main__":
    main()
