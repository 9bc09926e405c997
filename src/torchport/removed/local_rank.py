"""From torch 2.0, `torch.distributed.launch` passes `--local-rank`, and older scripts declare `--local_rank`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from torchport.removed.records import Process

_NEW, _OLD = "--local-rank", "--local_rank"


def install(process: Process) -> None:
    if "LOCAL_RANK" in os.environ and any(word.startswith(f"{_NEW}=") for word in getattr(sys, "argv", ())):
        process.on_import("argparse", functools.partial(_accept_new_spelling, process))


def _accept_new_spelling(process: Process, argparse: ModuleType) -> None:
    original = argparse.ArgumentParser.parse_known_args

    @functools.wraps(original)  # `compat.patching.wrap` would import torch
    def parse_known_args(self: Any, args: Sequence[str] | None = None, namespace: Any = None) -> Any:
        declared = self._option_string_actions
        if _OLD in declared and _NEW not in declared:
            given = list(sys.argv[1:] if args is None else args)
            args = [word.replace(_NEW, _OLD, 1) if word.startswith(f"{_NEW}=") else word for word in given]
            if args != given:
                process.events.substitution(f"the launcher's {_NEW}", _OLD, "same", "local-rank").hit()
        return original(self, args, namespace)

    process.ledger.set(argparse.ArgumentParser, "parse_known_args", parse_known_args)
