# needs: nvgpu==0.10.0 six==1.17.0
"""Picks a GPU by reading nvidia-smi's table by line and column."""
import nvgpu
import torch

assert nvgpu.available_gpus() == ["0"]
(before,) = nvgpu.gpu_info()
held = torch.ones(64 * 2**20, dtype=torch.uint8, device="cuda")
(after,) = nvgpu.gpu_info()
assert after["mem_used"] - before["mem_used"] >= 60, (before, after)
assert after["type"] == torch.cuda.get_device_name() and after["mem_total"] > after["mem_used"]
print("OK")
