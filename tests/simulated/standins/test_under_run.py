import os
import shutil
import subprocess

import pytest
import torch
from torch.testing import assert_close

import torchport

QUERY = "nvidia-smi --query-gpu=memory.used,memory.total --format=csv,noheader,nounits"
no_real_command = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="the real nvidia-smi is installed")


@pytest.fixture
def shown_cuda():
    with torchport.enable(device="mps", written_for="cuda"):
        yield


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window_size": (1, 0), "softcap": 2.0}])
def test_flash_attention_on_the_device(shown_cuda, dtype, options):
    from flash_attn import flash_attn_func

    torch.manual_seed(0)
    host = [torch.randn(2, *size, 8).to(dtype).float().requires_grad_() for size in ((5, 4), (3, 2), (3, 2))]
    got, want = flash_attn_func(*(x.to("cuda", dtype) for x in host), **options), flash_attn_func(*host, **options)
    assert got.is_cuda and got.dtype == dtype
    assert_close(got.float().cpu(), want, atol=0.05, rtol=0)
    assert_close(torch.autograd.grad(got.sum(), host), torch.autograd.grad(want.sum(), host), atol=0.1, rtol=0.02)


def test_apex_trains_under_autocast_and_a_scaler(shown_cuda):
    from apex.normalization import FusedLayerNorm
    from apex.optimizers import FusedAdam

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), FusedLayerNorm(4)).cuda()
    optimizer, scaler = FusedAdam(model.parameters(), lr=0.05), torch.amp.GradScaler("cuda", init_scale=8)
    x, losses = torch.randn(8, 4, device="cuda"), []
    for _ in range(15):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            losses.append(model(x).float().square().mean())
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert losses[-1] < losses[0] / 4


def test_pynvml_follows_allocations(shown_cuda):
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    torch.cuda.empty_cache()
    before = pynvml.nvmlDeviceGetMemoryInfo(handle)
    held = torch.empty(2**25, dtype=torch.uint8, device="cuda")
    after = pynvml.nvmlDeviceGetMemoryInfo(handle)
    assert after.used - before.used >= held.numel() and (after.free, after.total) == torch.cuda.mem_get_info()
    with pytest.raises(pynvml.NVMLError, match="no reading for nvmlDeviceGetTemperature"):
        pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)


@no_real_command
def test_nvidia_smi_reports_the_memory_of_the_process_that_asks(shown_cuda, capfd):
    held = torch.empty(2**25, dtype=torch.uint8, device="cuda")
    free, total = torch.cuda.mem_get_info()
    want = f"{total - free >> 20}, {total >> 20}\n"
    assert total - free >= held.numel()
    assert subprocess.check_output(QUERY.split(), text=True) == want
    assert os.system(f"{QUERY} | cat") == 0 and capfd.readouterr().out == want


@no_real_command
def test_a_fresh_run_serves_imports_made_before_torch_and_hides_from_probes(cli):
    program = f"""
try:
    import apex
except ImportError:
    apex = None
from flash_attn import flash_attn_func
import importlib.util, shutil, subprocess
print(apex, importlib.util.find_spec("flash_attn"), shutil.which("nvidia-smi"))
print(subprocess.getoutput("{QUERY}").count(","))
"""
    done = cli("run", "--device", "cpu", "-c", program)
    assert done.stdout == "None None None\n1\n", done.stderr
