"""Every public name of `torch.cuda` and `torch.backends.cuda` works, or raises a torchport error that says why."""

import inspect
import types
import warnings

import pytest
import torch

import torchport


def attention_parameters():
    query = torch.ones(1, 1, 4, 8, device="cuda")
    return torch.backends.cuda.SDPAParams(query, query, query, None, 0.0, False, False)


ARGUMENTS = {
    "device": lambda: 0,
    "peer_device": lambda: 0,
    "device_index": lambda: 0,
    "seed": lambda: 1,
    "enabled": lambda: True,
    "fraction": lambda: 1.0,
    "debug_mode": lambda: 0,
    "res": lambda: 0,
    "code": lambda: 0,
    "obj": lambda: torch.ones(1).cuda(),
    "stream": lambda: torch.cuda.default_stream(),
    "cuda_graph": lambda: torch.cuda.CUDAGraph(),
    "new_state": lambda: torch.cuda.get_rng_state(),
    "new_states": lambda: torch.cuda.get_rng_state_all(),
    "params": attention_parameters,
}
CALLS = {
    "SDPAParams": attention_parameters,
    "make_graphed_callables": lambda: torch.cuda.make_graphed_callables(
        torch.neg, (torch.ones(1, device="cuda", requires_grad=True),)
    ),
    "execute_on_streams": lambda: torch.cuda.execute_on_streams([torch.cuda.Stream()], torch.neg, [torch.ones(1)]),
}


def call(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = []
    required = [each for each in parameters if each.default is each.empty and each.kind < each.VAR_POSITIONAL]
    result = function(*(ARGUMENTS.get(each.name, lambda: None)() for each in required))
    if hasattr(type(result), "__enter__"):
        with result:
            pass


@pytest.mark.parametrize("module", [torch.cuda, torch.backends.cuda], ids=lambda module: module.__name__)
def test_every_public_name(target, module):
    refused, broken = [], {}
    for name in module.__all__:
        thing = getattr(module, name)
        if not callable(thing) or isinstance(thing, types.ModuleType):
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                CALLS[name]() if name in CALLS else call(thing)
        except torchport.TorchportError as error:
            assert name in str(error) and __file__ in str(error)
            refused.append(name)
        except Exception as error:
            broken[name] = repr(error)
    assert broken == {}
    assert len(refused) < len(module.__all__) / 5


def test_objects_among_the_public_names(target):
    cache = torch.backends.cuda.cufft_plan_cache
    cache.max_size = 4
    cache.clear()
    assert (cache.size, cache[0].max_size) == (0, 4)
    assert torch.cuda.default_generators[0].initial_seed() is not None
    with pytest.raises(torchport.TorchportError, match="tunes cuBLAS"):
        torch.cuda.tunable.enable()


def test_factories_match_the_schemas(on_mps):
    takes_device = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
        and any(each.name == "device" and each.kwarg_only for each in schema.arguments)
    }
    owners = [(torch, ""), (torch.Tensor, ""), (torch.fft, "fft_")]
    public = [
        getattr(owner, name.removeprefix(prefix))
        for name in takes_device
        for owner, prefix in owners
        if name.startswith(prefix) and not name.startswith("_") and hasattr(owner, name.removeprefix(prefix))
    ]
    assert len(public) > 45
    assert [function for function in public if not hasattr(function, "__wrapped__")] == [torch.Generator]  # a class


@pytest.mark.skipif(not hasattr(torch.accelerator, "random"), reason="from torch 2.14 on")
def test_the_accelerators_random_state_is_that_of_cuda(target):
    torch.manual_seed(5)
    torch.rand(3, device="cuda")
    assert torch.accelerator.random.initial_seed() == 5
    assert torch.equal(torch.accelerator.random.get_rng_state(0), torch.cuda.get_rng_state())
    assert len(torch.accelerator.random.get_rng_state_all()) == 1


@pytest.mark.skipif(not hasattr(torch.mps, "Stream"), reason="from torch 2.15 on")
def test_mps_streams_on_the_cpu():
    with torchport.enable("cpu", written_for="mps", quiet=True):
        with torch.mps.stream(side := torch.mps.Stream()):
            (x := torch.ones(2, device="mps")).record_stream(side)
            assert torch.mps.current_stream() == side != torch.mps.default_stream()
        side.synchronize()
        assert torch.mps.current_stream() == torch.mps.default_stream() and x.tolist() == [1, 1]
