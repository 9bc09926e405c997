"""Everything in the process that torchport might change, for comparing before and after."""

import os
import subprocess
import sys
import threading

import torch


def snapshot():
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "torch"]
    owners = [os, subprocess.Popen, *(module for module in modules if type(module).__module__ == "builtins")]
    owners += [value for module in list(owners) for value in vars(module).values() if issubclass(type(value), type)]
    state = {
        (id(owner), getattr(owner, "__name__", ""), name): value
        for owner in owners
        for name, value in vars(owner).items()
        if callable(value) or type(value) is property
    }
    plain = {
        "environment": dict(os.environ),
        "finders": list(sys.meta_path),
        "hooks": (sys.excepthook, threading.excepthook),
        "version": type(torch.version),
        "locations": list(torch.serialization._package_registry),
        "script builtins": len(torch.jit._builtins._get_builtin_table()),
        **{
            key: sorted(torch._C._dispatch_get_registrations_for_dispatch_key(key))
            for key in ("MPS", "AutocastMPS", "AutocastCPU")
        },
    }
    return state, plain


def differences(before, after):
    changed = [key[1:] for key in before[0].keys() | after[0].keys() if before[0].get(key) is not after[0].get(key)]
    return changed + [key for key in before[1] if before[1][key] != after[1][key]]
