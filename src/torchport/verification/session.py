"""`with torchport.verify():`"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchport.core.errors import UsageError
from torchport.core.events import Events
from torchport.core.ledger import Ledger
from torchport.core.messages import say
from torchport.core.runtime import Runtime
from torchport.report.findings import summary_lines

if TYPE_CHECKING:
    from torchport.verification.explaining.findings import Finding
    from torchport.verification.watching.coverage import Summary


class Verification:
    """`findings` lists the wrong results so far; `coverage` says what was and was not checked."""

    def __init__(self, check_all: bool, heal: bool, real_inputs: bool | None, quiet: bool) -> None:
        from torchport.verification.explaining.progress import Progress
        from torchport.verification.verifier import Verifier

        runtime = Runtime.active
        # Findings belong in a run's report. Its own verification, if it has one, may not have checked that call.
        events = Events() if runtime is None else runtime.events
        is_counted = runtime is not None and runtime.settings.verify == "off" and not runtime.settings.heal
        progress = Progress(events, quiet, reports_coverage=False)
        self._verifier = Verifier(events if is_counted else Events(), progress, check_all, heal, real_inputs)
        self._ledger, self._quiet, self._is_used = Ledger(), quiet, False

    @property
    def findings(self) -> list[Finding]:
        return self._verifier.findings.all

    @property
    def coverage(self) -> Summary:
        return self._verifier.summary()

    def __enter__(self) -> Verification:
        if self._is_used:
            raise UsageError("this verification has been used. Call torchport.verify() again for a new one.")
        self._is_used = True
        self._verifier.start(self._ledger)
        return self

    def __exit__(self, *exception: object) -> None:
        self._ledger.undo()
        coverage = self.coverage
        if not self._quiet and (
            self.findings or coverage["unchecked"] or coverage["blind_spots"] or not coverage["checked"]
        ):
            say("\n".join(summary_lines({"findings": self.findings, "verification": [coverage]})))


def verify(
    *, all: bool = False, heal: bool = False, real_inputs: bool | None = None, quiet: bool = False
) -> Verification:
    """Check the ops that run on a device, inside a `with` block, against the CPU.

    `all` checks every call, not just each new kind. `heal` does that too, substitutes right results and remembers
    the cures. `real_inputs` puts the program's own values into reproducers. `quiet` prints nothing at the end.
    """
    for name, value in (("all", all), ("heal", heal), ("real_inputs", real_inputs or False), ("quiet", quiet)):
        if not isinstance(value, bool):
            raise UsageError(f"torchport.verify({name}=...) takes True or False, not {value!r}.")
    return Verification(all, heal, real_inputs, quiet)
