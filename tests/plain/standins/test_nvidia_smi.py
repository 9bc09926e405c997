import os

import pytest

from torchport.launch import commands
from torchport.standins.nvml import pynvml
from torchport.standins.nvml.nvidia_smi import answer
from torchport.standins.nvml.readings import Figures

NOW = Figures("Chip", total=8 << 30, free=6 << 30, own=1 << 30, pid=42, cuda_version="12.8")


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("--query-gpu=memory.used,memory.total --format=csv,noheader,nounits", "2048, 8192"),
        ("--query-gpu=name,memory.free --format=csv -i 0", "name, memory.free [MiB]\nChip, 6144 MiB"),
        ("--query-gpu=index,utilization.gpu,driver_version --format=csv,noheader", "0, [N/A], [N/A]"),
        ("--query-compute-apps=pid,used_memory --format=csv,noheader,nounits", "42, 1024"),
    ],
)
def test_queries(arguments, output):
    assert answer(arguments.split(), NOW) == output


def test_each_rank_of_torchrun_has_a_gpu(monkeypatch):
    two = NOW._replace(gpus=2, own_gpu=1)
    assert answer(["--query-gpu=index,count", "--format=csv,noheader"], two) == "0, 2\n1, 2"
    assert answer(["-L", "-i", "1"], two) == "GPU 1: Chip (UUID: GPU-00000000-0000-0000-0000-000000000001)"
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert pynvml.nvmlDeviceGetCount() == 2
    assert pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByIndex(1)) == 1
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetHandleByIndex(2)


def test_text_that_people_grep():
    assert answer([], NOW).splitlines()[9].split("|")[2].strip() == "2048MiB / 8192MiB"
    assert answer(["-q", "-d", "Memory"], NOW).splitlines()[-1].split() == ["Free", ":", "6144", "MiB"]


@pytest.mark.parametrize(
    ("arguments", "status"), [("topo -m", 2), ("-q -x", 2), ("--query-gpu=memory.fre", 2), ("-i 1", 6)]
)
def test_the_rest_is_refused(arguments, status, capsys):
    with pytest.raises(SystemExit) as stop:
        answer(arguments.split(), NOW)
    assert stop.value.code == status and capsys.readouterr().err.startswith("torchport: ")


def test_an_existing_command_is_never_hidden(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o700)
    environment = {"PATH": str(tmp_path)}
    commands.add_to_path(environment, str(tmp_path))
    assert environment == {"PATH": str(tmp_path)} and os.listdir(tmp_path) == ["nvidia-smi"]
