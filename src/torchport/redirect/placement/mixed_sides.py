"""On the CPU target: a row for the program's first op on both host and device tensors, which CUDA would refuse."""

from __future__ import annotations

from types import FrameType

from torchport.gpus.tracker import Tracker
from torchport.redirect.context import Redirect

# These only pass on the program's tensors. The rest of torch sees one device, and may mix its own as it likes.
_LAYERS = ("torch.nn.modules.", "torch.nn.functional", "torch.functional", "torch._tensor")


def install(redirect: Redirect, tracker: Tracker) -> None:
    def report(op: str, caller: FrameType | None) -> bool:
        module = None if caller is None else caller.f_globals.get("__name__")  # a traced graph's code has none
        if module is None or (redirect.runtime.truthful[module] and not module.startswith(_LAYERS)):
            return True
        redirect.events.substitution(
            f"{op} on both host and device tensors", "its result, not an error", "differs", "mixed-sides"
        ).hit()
        return False

    tracker.report_mixing(report)
