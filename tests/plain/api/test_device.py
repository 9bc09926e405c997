import importlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchport
from torchport.core.errors import DeviceError

MACHINES = st.fixed_dictionaries({"cuda": st.integers(0, 4), "mps": st.integers(0, 1), "xpu": st.integers(0, 2)})


def on_machine(counts, spec):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            importlib.import_module("torchport.api.device"), "_count", lambda kind: {**counts, "cpu": 1}.get(kind, 0)
        )
        return torchport.device(spec)


@pytest.mark.parametrize("spec", ["cpu", " CPU\n", "cpu:0", -1, "-1", np.int64(-1), torch.device("cpu")])
def test_names_of_the_cpu(spec):
    assert torchport.device(spec) == torch.device("cpu")


@given(MACHINES, st.sampled_from(["auto", "AUTO", None]))
def test_auto_is_the_best_device_present(counts, spec):
    assert on_machine(counts, spec) == torch.device(
        next((kind for kind in ("cuda", "mps", "xpu") if counts[kind]), "cpu")
    )


@given(MACHINES, st.sampled_from(["cuda", "mps", "xpu"]), st.none() | st.integers(0, 5), st.data())
def test_a_named_device_is_returned_exactly_when_it_exists(counts, kind, index, data):
    wanted = torch.device(kind, index)
    spec = data.draw(st.sampled_from([wanted, str(wanted), str(wanted).upper(), f" {wanted} "]))
    if (index or 0) < counts[kind]:
        assert on_machine(counts, spec) == wanted
    else:
        with pytest.raises(DeviceError, match="This machine has: .*cpu"):
            on_machine(counts, spec)


@given(MACHINES, st.integers(0, 300), st.sampled_from([int, str, np.int32, "gpu:{}".format]))
def test_a_number_is_that_gpu_and_never_the_cpu(counts, number, spell):
    best = next((kind for kind in ("cuda", "mps", "xpu") if counts[kind]), None)
    if best and number < counts[best]:
        assert on_machine(counts, spell(number)) == torch.device(best, number)
    else:
        with pytest.raises(DeviceError):
            on_machine(counts, spell(number))


@given(st.text() | st.from_regex(r"(cpu|cuda|gpu|auto|meta|xla):?-?\d*") | st.integers() | st.floats() | st.binary())
def test_any_spec_gives_a_usable_device_or_our_error(spec):
    try:
        found = torchport.device(spec)
    except DeviceError as error:
        assert "auto" in str(error)
    else:
        assert torch.empty(1, device=found).device.type == found.type


@pytest.mark.parametrize("spec", ["cudaa", "", "cuda:", "cuda:-1", "auto:0", -2, True, 0.0, [0], torch.tensor(0)])
def test_nonsense_is_unknown(spec):
    with pytest.raises(DeviceError, match="unknown device"):
        torchport.device(spec)
