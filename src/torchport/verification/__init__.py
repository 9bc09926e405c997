"""Checking a device's results against the CPU."""

from torchport.core.runtime import Runtime
from torchport.verification.healing import store


def install(runtime: Runtime) -> None:
    settings = runtime.settings
    if runtime.device.type == "cpu":
        if settings.verify != "off" or settings.heal:
            runtime.events.sections["verification"] = lambda: {"blind_spots": []}
        return
    # `verify` without --heal reports on the device as it is, not as cured.
    if (settings.verify == "off" or settings.heal) and store.may_exist():
        from torchport.verification.healing import kernels

        kernels.install(runtime)
    if settings.verify != "off" or settings.heal:
        from torchport.verification.explaining.progress import Progress
        from torchport.verification.verifier import Verifier

        progress = Progress(runtime.events, quiet=False, reports_coverage=True)
        verifier = Verifier(runtime.events, progress, check_all=settings.verify == "all", heal=settings.heal)
        verifier.start(runtime.ledger)
        runtime.events.sections["verification"] = verifier.summary
        if settings.verify != "off":
            runtime.ledger.defer(lambda: verifier.disclose("what ran after torchport.disable()"))
