# needs: pytorch-memlab==0.3.2 calmsize==0.1.3
"""Memory by line from torch.cuda.memory_stats, a report of live tensors, and handing the GPU back for a while."""
import contextlib
import io

import torch
from pytorch_memlab import Courtesy, LineProfiler, MemReporter


def work():
    big = torch.ones(8 * 2**20, device="cuda")
    return big.sum().item()


with LineProfiler(work) as profiler:
    assert work() == 8 * 2**20
peaks = [record["active_bytes.all.peak"] for record in profiler._raw_line_records]
assert max(peaks) - min(peaks) >= 30 * 2**20, peaks
assert "torch.ones" in repr(profiler.display())

model = torch.nn.Linear(64, 64).cuda()
with contextlib.redirect_stdout(io.StringIO()) as report:
    MemReporter(model).report()
assert "Storage on cuda:0" in report.getvalue() and "weight" in report.getvalue(), report.getvalue()

model(torch.ones(64, device="cuda")).sum().backward()  # the package expects every parameter to have a gradient
weight = model.weight.detach().tolist()
with Courtesy():
    assert not model.weight.is_cuda
assert model.weight.is_cuda and model.weight.tolist() == weight
print("OK")
