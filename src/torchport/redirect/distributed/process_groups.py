"""Process groups: nccl is served by gloo."""

from __future__ import annotations

import inspect
import weakref
from typing import Any

import torch
import torch.distributed as dist

from torchport.compat.patching import Function, per_caller, replace, wrap
from torchport.compat.private_names import _get_backend, _register_backend, current
from torchport.gpus.properties import invented_version
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda or not dist.is_available():
        return
    owners = [dist.distributed_c10d, dist]
    asked_for: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
    get_backend, default_device, has_kernels = dist.get_backend, current("_get_pg_default_device"), False

    def over_gloo(create: Function) -> Function:
        def create_group(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_kernels
            call = inspect.signature(create).bind(*args, **kwargs)
            backend = _replace_nccl(redirect, call.arguments, inherits=create.__name__ == "new_group")
            if not has_kernels:
                has_kernels = True
                _cover_collectives(redirect)
            group = create(*call.args, **call.kwargs)
            made = dist.group.WORLD if group is None else group
            if isinstance(made, dist.ProcessGroup):
                asked_for[made] = backend or _inherited(call.arguments, asked_for) or get_backend(made)
                if not redirect.backend.is_host and get_backend(made) == "gloo":
                    gloo = _get_backend(made, torch.device("cpu"))
                    _register_backend(made, redirect.names.real, dist.ProcessGroup.BackendType.GLOO, gloo)
            return group

        return create_group

    def without_devices(barrier: Function) -> Function:
        def wait_for_all(*args: Any, **kwargs: Any) -> Any:
            redirect.backend.synchronize()
            kwargs.pop("device_ids", None)
            return barrier(*args[:2], *[None for _ in args[2:3]], *args[3:], **kwargs)

        return wait_for_all

    def backend_for_program(group: Any = None) -> str:
        backend = get_backend(group)
        return asked_for.get(group or dist.group.WORLD, backend)

    def device_for_program(group: Any = None) -> torch.device:
        return torch.device("cuda") if backend_for_program(group) in ("nccl", "cuda:nccl") else default_device(group)

    def one_for_each_machine(new_subgroups: Function) -> Function:
        return lambda group_size=None, *args, **kwargs: new_subgroups(
            gpu_count() if group_size is None else group_size, *args, **kwargs
        )

    covers = dict(
        init_process_group=over_gloo, new_group=over_gloo, new_subgroups=one_for_each_machine, barrier=without_devices
    )
    for name, make in covers.items():
        wrap(redirect.ledger, owners[0], name, make)
        for importer in (dist, dist.device_mesh):
            if hasattr(importer, name):
                redirect.ledger.set(importer, name, getattr(owners[0], name))
    per_caller(redirect.runtime, [*owners, dist.device_mesh], get_backend=backend_for_program)
    if redirect.written_for == "cuda":
        per_caller(redirect.runtime, owners[:1], _get_pg_default_device=device_for_program)
        per_caller(redirect.runtime, owners, is_nccl_available=lambda: True)
        replace(
            redirect.ledger,
            [torch.cuda.nccl],
            version=lambda: invented_version("NCCL", (2, 27, 0)),
            is_available=lambda tensors: False,
        )


def _cover_collectives(redirect: Redirect) -> None:
    from torchport.redirect.distributed import collectives, functional_rules, nccl_rules, work

    with redirect.runtime.feature("NCCL's collectives on gloo", required=True):
        work.install(redirect.ledger)
        nccl_rules.install(redirect.ledger)
        functional_rules.install(redirect.runtime)
    if not redirect.backend.is_host:
        with redirect.runtime.feature("collectives on device tensors"):
            collectives.install(redirect.runtime)


def _inherited(arguments: dict[str, Any], asked_for: Any) -> str | None:
    return asked_for.get(dist.group.WORLD) if arguments.get("backend") is None else None


def _replace_nccl(redirect: Redirect, arguments: dict[str, Any], inherits: bool) -> str | None:
    """Rewrite a group's arguments for gloo. The result is the backend that the program expects to have got."""
    backend, device = arguments.get("backend"), arguments.get("device_id")
    if redirect.names[device] is not None:
        del arguments["device_id"]
        backend = backend or "nccl"
    if backend is None and not inherits and not redirect.backend.has_collectives:
        arguments["backend"] = "gloo"
        backend = "nccl" if redirect.written_for == "cuda" else None
    if "nccl" not in str(backend).lower():
        return None
    redirect.events.substitution("the nccl backend", "gloo", "slower", "process-group").hit()
    arguments["backend"] = "gloo"
    arguments.pop("pg_options", None)
    return str(backend).lower()
