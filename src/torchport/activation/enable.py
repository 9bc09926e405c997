"""Switching torchport on and off from inside a program."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from torchport.core.errors import UsageError
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings, load_settings
from torchport.launch.launcher import cover_children
from torchport.launch.preflight import check_provided, check_report_path
from torchport.launch.program import written_for as detect_written_for
from torchport.launch.spool import Spool
from torchport.report.closing import close_run

_switching = threading.RLock()


class Enabled:
    """What `enable` returns. Leaving its `with` block undoes that call, unless torchport was on before it."""

    def __init__(self, runtime: Runtime, switched_on: bool) -> None:
        self._runtime, self._switched_on = runtime, switched_on

    @property
    def device(self) -> str:
        """The type of the real device."""
        return self._runtime.device.type

    def __enter__(self) -> Enabled:
        return self

    def __exit__(self, *error: object) -> None:
        if self._switched_on and Runtime.active is self._runtime:
            disable()

    def __repr__(self) -> str:
        return f"<torchport on {self.device}, as written for {self._runtime.written_for}>"


def enable(
    device: str | None = None,
    *,
    written_for: str | None = None,
    float64: str | None = None,
    heal: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    truthful: Sequence[str] | None = None,
    provide: Sequence[str] | None = None,
    rng: str | None = None,
    gpus: int | None = None,
) -> Enabled:
    """Do for this process and its children what `torchport run` does. The arguments are that command's options."""
    given: dict[str, Any] = dict(device=device, written_for=written_for, float64=float64, heal=heal)
    given.update(truthful=truthful, provide=provide, rng=rng, gpus=gpus)
    settings = load_settings(**given, report=report, quiet=quiet)
    settings = settings._replace(provide=check_provided(settings.provide))
    if settings.device == "sim":
        from torchport.sim import activate as simulate

        simulate()
        settings = settings._replace(device="mps")
    # Importing torch first lets the hook of an enclosing `torchport run` act.
    from torchport.redirect.api_patches import api_patches

    with _switching:
        if Runtime.active is not None:
            _check_agreement(Runtime.active, settings, [name for name, value in given.items() if value is not None])
            return Enabled(Runtime.active, switched_on=False)
        if settings.report:
            settings = settings._replace(report=check_report_path(settings.report))
        if settings.written_for == "auto":
            script = getattr(sys.modules.get("__main__"), "__file__", None)
            settings = settings._replace(written_for=detect_written_for([script] if script else sys.orig_argv))
        with api_patches.lifted():
            return Enabled(_switch_on(settings), switched_on=True)


def disable() -> None:
    """Undo `enable`, print the summary and write the report. Does nothing if torchport is off."""
    with _switching:
        if (runtime := Runtime.active) is not None:
            from torchport.redirect.api_patches import api_patches

            with api_patches.lifted():
                runtime.ledger.undo()


def _check_agreement(runtime: Runtime, wanted: Settings, names: list[str]) -> None:
    current = runtime.settings._replace(device=runtime.device.type)
    for name in names:
        if getattr(wanted, name) not in ("auto", getattr(current, name)):
            raise UsageError(
                f"torchport is already on with {name}={getattr(current, name)!r}. "
                f"Call torchport.disable() before enabling it with {name}={getattr(wanted, name)!r}."
            )


def _switch_on(settings: Settings) -> Runtime:
    from torchport.activation.features import activate

    spool = Spool.create()
    try:
        recorder = activate(settings, spool)
    except BaseException:
        if spool is not None:
            spool.remove()
        raise
    runtime, owner = recorder.runtime, os.getpid()
    environment = dict(os.environ)
    cover_children(environment, settings._replace(device=runtime.device.type), spool)
    for name, value in environment.items() - os.environ.items():
        runtime.ledger.set_item(os.environ, name, value)
    _rebind_earlier_imports(runtime)

    def finish() -> None:
        atexit.unregister(finish)
        if os.getpid() == owner:
            records = spool.records() if recorder.flush() and spool else [recorder.record()]
            recorder.stop()
            close_run(records, settings, failed=bool(runtime.events.sections.get("hints", list)()))
            if spool is not None:
                spool.remove()

    atexit.register(finish)
    runtime.ledger.defer(finish)
    return runtime


def _rebind_earlier_imports(runtime: Runtime) -> None:
    """Reach `from torch import zeros` in modules that were imported before `enable`."""
    replaced = runtime.ledger.replaced
    for module_name, module in list(sys.modules.items()):
        package = module_name.partition(".")[0]
        if package in ("torch", "torchport") or package in sys.stdlib_module_names or not isinstance(module, type(sys)):
            continue
        names: dict[str, Any] = object.__getattribute__(module, "__dict__")  # plain access would wake a lazy module
        for name, value in list(names.items()) if not replaced.keys().isdisjoint(map(id, names.values())) else ():
            while id(value) in replaced and replaced[id(value)][1] is not value:
                value = replaced[id(value)][1]
                runtime.ledger.set_item(names, name, value)
