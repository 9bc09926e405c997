"""Run every `case_*` function of a folder on all ranks of one nccl group. Knows nothing of torchport.

    torchrun --nproc-per-node=2 run_ranks.py on_ranks [WORD...]   # only cases whose name has a WORD

Rank 0 prints "PASSED of TOTAL", after each rank's failures. The exit status is 1 if any case failed.
"""

import importlib
import os
import re
import sys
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


def main() -> int:
    folder, words = Path(sys.argv[1]).resolve(), sys.argv[2:]
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    names = [f"{file.stem}.{case}" for file in sorted(folder.glob("*.py"))
             for case in re.findall(r"^def (case_\w+)", file.read_text(), re.MULTILINE)]
    names = [name for name in names if not words or any(word in name for word in words)]
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl", timeout=TIMEOUT)
    results = torch.tensor([passes(name) for name in names], dtype=torch.int32, device="cuda")
    dist.all_reduce(results, dist.ReduceOp.MIN)
    passed = int(results.sum())
    if dist.get_rank() == 0:
        print(f"{passed} of {len(names)}", flush=True)
    dist.destroy_process_group()
    return 0 if passed == len(names) > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
