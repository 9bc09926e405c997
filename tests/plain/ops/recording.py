"""Comparing each replacement with the native kernel, on the very calls that public functions make."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchport.compat.schemas import map_tensors, signature_of, tensors_in
from torchport.host.mps_ops import cpu_version
from torchport.ops.missing.substitute import run_replacement
from torchport.ops.replacements import find_replacement


def cloned(args, kwargs):
    def clone(value):
        return map_tensors(lambda tensor: tensor.detach().clone(), value)

    return clone(args), {name: clone(value) for name, value in kwargs.items()}


class Recorder(TorchDispatchMode):
    """Keeps the arguments of each call that has a replacement."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name()
        is_ordinary = name == "aten::copy_" or (
            name in ("aten::mm", "aten::bmm", "aten::linear") and args[0].is_floating_point()
        )
        is_ordinary |= name == "aten::repeat" and not args[0].is_complex()
        if find_replacement(name) and not is_ordinary:
            self.calls.append((op, *cloned(args, kwargs or {})))
        return op(*args, **(kwargs or {}))


def calls_made_by(program):
    """Run `program`, and a backward pass through its result if there is one to run."""
    with Recorder() as recorder:
        outputs = [each for each in tensors_in(program()) if each.requires_grad]
        if outputs:
            torch.autograd.backward(outputs, [torch.rand_like(each) for each in outputs])
    return recorder.calls


def outcome(run, op, args, kwargs):
    """What a call returns and what it writes; NotImplemented if a replacement declines it."""
    args, kwargs = cloned(args, kwargs)
    if (result := run(op, args, kwargs)) is NotImplemented:
        return result
    signature = signature_of(op)
    if signature.name == "aten::_ctc_loss":  # the second result is a workspace, partly uninitialised
        result = result[0]
    if signature.name == "aten::mode":  # any place that holds the value is right
        dim = args[1] if len(args) > 1 else -1
        places = result[1] if result[1].dim() == args[0].dim() else result[1].unsqueeze(dim)
        found = args[0].gather(dim, places)
        # Between values that are equally common the CPU takes the smallest, and CUDA any.
        result = (args[0] == found).sum(dim), found.squeeze() == result[0].squeeze(), found if found.is_cpu else None
    written = [name for name in signature.written if name != "noise"]  # rrelu's is uninitialised in eval mode
    return result, [signature.bind(args, kwargs).get(name) for name in written]


def native(op, args, kwargs):
    return (cpu_version(op) or op)(*args, **kwargs)


def replacement_matches(op, args, kwargs, tolerance=2e-4):
    """False if the replacement declines the call. Raises if it gives another result than the native kernel."""
    if (actual := outcome(run_replacement, op, args, kwargs)) is NotImplemented:
        return False
    expected = outcome(native, op, args, kwargs)
    exact = not any(each.is_floating_point() or each.is_complex() for each in tensors_in(expected))
    if any(each.dtype in (torch.float16, torch.bfloat16) for each in tensors_in(expected)):
        tolerance = 2e-2
    tolerance = 0 if exact else tolerance
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=lambda text: f"{op}: {text}"
    )
    return True
