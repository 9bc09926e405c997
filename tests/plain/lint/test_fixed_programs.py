"""Fixed programs run on this machine's own device; with CUDA, just as they did before."""

import pytest
import torch
from plain.lint.helpers import fix_program
from plain.lint.programs import PROGRAMS, outcome_of, source_of


@pytest.mark.parametrize("unsafe", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_fixed_program(name, unsafe):
    text, values = PROGRAMS[name]
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        assert outcome_of(fix_program(text, unsafe)) == (device.type, values)
        if device.type == "cuda":
            assert outcome_of(source_of(name)) == ("cuda", values)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_fixed_device_name_does_not_start_cuda_before_a_fork(python):
    program = """
        import os
        DEVICE = "cuda"
        if os.fork() == 0:
            print(torch.ones(1, device=DEVICE).device, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", fix_program(program)).stdout == "cuda:0\n"
