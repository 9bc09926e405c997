import copy
import json
import math
import os

import pytest
import torch

from torchport.core.runtime import Runtime


def test_a_missing_sensor_raises_for_code_that_handles_it_and_is_nan_in_the_summary_otherwise(target):
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByIndex(0)

    def logged():
        return pynvml.nvmlDeviceGetUtilizationRates(handle).gpu, pynvml.nvmlDeviceGetPowerUsage(handle) / 1000

    def tolerant():
        try:
            return logged()
        except pynvml.NVMLError as error:
            return error.value

    assert tolerant() == pynvml.NVML_ERROR_NOT_SUPPORTED
    assert not [row for row in Runtime.active.events.as_json()["substitutions"] if "NaN" in row["replacement"]]
    assert all(map(math.isnan, logged()))
    rows = {row["what"]: row["grade"] for row in Runtime.active.events.as_json()["substitutions"]}
    assert rows["pynvml.nvmlDeviceGetPowerUsage"] == rows["pynvml.nvmlDeviceGetUtilizationRates"] == "differs"
    with pytest.raises(pynvml.NVMLError_NotFound, match="there is no GPU 'GPU-1'"):
        pynvml.nvmlDeviceGetHandleByUUID("GPU-1")


def test_a_missing_reading_can_be_logged_but_decides_nothing(on_mps):
    import pynvml

    load = pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByIndex(0)).gpu
    assert (f"{load / 100:.1f}", json.dumps(load), type(copy.copy(load))) == ("nan", "NaN", float)
    for decide in (lambda: load < 10, lambda: load == 0, lambda: 1 - load / 100 > 0.9, lambda: not load):
        with pytest.raises(Exception, match="no reading for nvmlDeviceGetUtilizationRates"):
            decide()


def test_identity_and_topology_agree_with_torch(target):
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    assert handle == pynvml.nvmlDeviceGetHandleByUUID(pynvml.nvmlDeviceGetUUID(handle).encode())
    assert pynvml.nvmlDeviceGetCudaComputeCapability(handle) == torch.cuda.get_device_capability()
    version = pynvml.nvmlSystemGetCudaDriverVersion()
    assert f"{version // 1000}.{version % 1000 // 10}" == torch.version.cuda
    words = pynvml.nvmlDeviceGetCpuAffinity(handle, math.ceil(os.cpu_count() / 64))
    assert sum(word.bit_count() for word in words) == os.cpu_count()
