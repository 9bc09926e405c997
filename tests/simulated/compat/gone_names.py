"""Take each torch name that torchport patches or calls away in turn, and print what a program then gets, as JSON.

Usage: gone_names.py DEVICE [WORD...]. A public name is deleted. A private one is hidden from torchport alone, as a
rename would: torch goes on working, so only torchport can prevent a wrong result.
"""

import copy
import gc
import importlib
import io
import json
import os
import sys
import traceback
import warnings
from types import ModuleType

import torch
import torch._dynamo
import torch.utils.checkpoint

import torchport
from torchport.compat.private_names import NAMES
from torchport.core.callers import package_of
from torchport.core.imports import locate
from torchport.core.ledger import Ledger
from torchport.core.runtime import Runtime

NOT_FEATURES = ("torch", "__all__")  # a module's own import of torch, and its list of exports


def placement():
    return torch.cuda.is_available() and torch.ones(1).cuda().is_cuda and torch.ones(1, device="cuda").is_cuda


def seeding():
    draws = []
    for seed in (torch.manual_seed, torch.cuda.manual_seed) * 2:
        seed(1)
        draws.append(torch.rand(4, device="cuda").tolist())
    return all(draw == draws[0] for draw in draws)


def checkpointed_dropout():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(lambda x: torch.nn.functional.dropout(x) * x, x, use_reentrant=False)
    y.sum().backward()
    return x.grad.tolist() == (2 * y).tolist()


def autocast():
    class Exact(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x * 1

    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        half = x @ x
        return (half.dtype, half.sum().dtype, Exact.apply(half).dtype) == (torch.float16, torch.float32, torch.float32)


def doubles():
    x = torch.ones(1, device="cuda").double().requires_grad_()
    (y := x * x + 2**-40).backward()
    return (y.item(), x.grad.item()) == (1 + 2**-40, 2)


def uneven_pooling():
    x = torch.arange(35.0).reshape(1, 5, 7)
    pool = torch.nn.functional.adaptive_max_pool2d
    return pool(x.cuda(), 3).tolist() == pool(x, 3).tolist()


def copied_views():
    base = torch.zeros(4, device="cuda")
    base, view = copy.deepcopy([base, base[2:]])
    base[2] = 1
    return view.tolist() == [1, 0]


def saving():
    torch.save(torch.arange(3, device="cuda"), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue())).tolist() == [0, 1, 2]


def compiled():
    double_on_cuda = torch.compile(lambda x: x * 2 if x.is_cuda else x, backend="eager")
    return double_on_cuda(torch.ones(1, device="cuda")).item() == 2


CHECKS = (placement, seeding, checkpointed_dropout, autocast, doubles, uneven_pooling, copied_views, saving)


def outcome_of(action):
    try:
        return "right" if action() else "wrong"
    except torchport.TorchportError as error:
        return f"stopped: {error}"
    except Exception as error:
        return f"raised: {error!r}"


def run_program(device, checks):
    if (start := outcome_of(lambda: torchport.enable(device, written_for="cuda", quiet=True))) != "right":
        return {"start": start}
    outcomes = {check.__name__: outcome_of(check) for check in checks}
    rows = Runtime.active.events.as_json()["substitutions"]
    lost = [f"{row['what']} -> {row['replacement']}" for row in rows if row["replacement"].startswith("off: ")]
    return {"start": start, "checks": outcomes, "lost": lost}


def in_a_fork(action):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with open(writer, "w") as pipe:
                json.dump(action(), pipe)
            torchport.disable()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return json.loads(text) if text else {"start": "crashed"}


def owners_by_path():
    modules = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "torch"}
    classes = {
        f"{name}:{key}": value
        for name, module in sorted(modules.items(), key=lambda item: -len(item[0]))
        for key, value in vars(module).items()
        if issubclass(type(value), type)
    }
    return classes | modules


def names_in_use(device, owners):
    """[owner's path, name, whether it is patched at start-up, whether it is private]."""
    paths, patched, set_attribute = {id(owner): path for path, owner in owners.items()}, {}, Ledger.set

    def recording(ledger, owner, name, value):
        if id(owner) in paths and hasattr(owner, name) and not hasattr(object, name) and name not in NOT_FEATURES:
            patched.setdefault((name, id(getattr(owner, name))), (paths[id(owner)], name))  # once for all its aliases
        set_attribute(ledger, owner, name, value)

    places = [locate(f"{module}:{name}") for module, names in NAMES.items() for name in names.split()]
    private = {(paths[id(owner)], name) for owner, name in filter(None, places) if id(owner) in paths}
    Ledger.set = recording
    torchport.enable(device, written_for="cuda", quiet=True)
    return [[*key, key in patched.values(), key in private] for key in sorted({*patched.values(), *private})]


class Hidden:
    """Gives the value to all but torchport. With `from_all`, to nobody."""

    def __init__(self, name, value, from_all):
        self.name, self.value, self.from_all = name, value, from_all

    def check(self):
        if self.from_all or package_of(sys._getframe(2)) == "torchport":
            raise AttributeError(f"no attribute {self.name!r}")


class HiddenInClass(Hidden):
    def __get__(self, instance, owner=None):
        if instance is None or self.from_all:
            self.check()
        return self.value.__get__(instance, owner) if hasattr(self.value, "__get__") else self.value


class HiddenInModule(Hidden):
    def __get__(self, module, owner=None):
        self.check()
        return self.value

    def __set__(self, module, value):
        self.value = vars(module)[self.name] = value

    def __delete__(self, module):
        del vars(module)[self.name]


def take_away(owner, name, is_private, owners):
    """False for an attribute of a class written in C, which cannot be changed."""
    if not isinstance(owner, ModuleType):
        value = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
        try:
            setattr(owner, name, HiddenInClass(name, value, from_all=not is_private))
        except TypeError:
            return False
    elif is_private:
        hiding = type("module", (type(owner),), {name: HiddenInModule(name, getattr(owner, name), False)})
        ModuleType.__setattr__(owner, "__class__", hiding)  # torch's config modules refuse an ordinary assignment
    else:
        value = getattr(owner, name)
        for module in owners.values():
            if isinstance(module, ModuleType) and vars(module).get(name) is value:
                del vars(module)[name]
    return True


def main():
    device, *words = sys.argv[1:]
    warnings.simplefilter("ignore")
    importlib.import_module("torch.nn.attention.flex_attention")
    owners = owners_by_path()
    gc.freeze()  # or each fork would copy the whole heap
    results = {"nothing": in_a_fork(lambda: run_program(device, (*CHECKS, compiled)))}
    step = int(os.environ.get("GONE_NAMES_STEP", "1"))
    for path, name, is_patched, is_private in in_a_fork(lambda: names_in_use(device, owners))[::step]:

        def without_it(path=path, name=name, is_private=is_private):
            if not take_away(owners[path], name, is_private, owners):
                return None
            result = run_program(device, (*CHECKS, compiled) if "_dynamo" in path else CHECKS)
            return {**result, "is_supplied": not is_private and hasattr(owners[path], name)}

        label = f"{path}.{name}".replace(":", ".")
        if (not words or any(word in label for word in words)) and (result := in_a_fork(without_it)):
            results[label] = {"name": name, "is_patched": is_patched, **result}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
