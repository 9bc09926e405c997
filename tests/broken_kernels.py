"""Giving the mps device a kernel of one's own, as a third party would."""

import contextlib
import warnings

import torch
from torch.utils._pytree import tree_map


@contextlib.contextmanager
def kernel(op, function):
    with warnings.catch_warnings(), torch.library._scoped_library(op.namespace, "IMPL") as library:
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(op, function, "MPS", allow_override=True)
        yield


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.cpu() if isinstance(value, torch.Tensor) else value


def altered(op, alter):
    """A kernel for an op that writes no argument: `alter(the CPU's result, *the device's arguments)`."""

    def run(*args, **kwargs):
        result = alter(op(*tree_map(on_host, args), **tree_map(on_host, kwargs)), *args)
        return tree_map(lambda each: each.to("mps") if isinstance(each, torch.Tensor) else each, result)

    return kernel(op, run)
