"""The parent's side of a run: prepare the environment, wait, and report."""

from __future__ import annotations

import gc
import json
import os
import sys
from collections.abc import MutableMapping
from typing import Any

from torchport.catalog import ANSWERED_IMPORTS
from torchport.catalog.libraries import PATCHED_WITHOUT_TORCH
from torchport.catalog.overlaid import OVERLAID_IMPORTS
from torchport.core.messages import say
from torchport.core.settings import Settings
from torchport.launch.commands import add_to_path
from torchport.launch.environment import INTERNAL_PREFIX, add_hook
from torchport.launch.installers import discard_built_wheels
from torchport.launch.spool import Spool
from torchport.launch.supervisor import die_of, supervise
from torchport.report.closing import close_run

RUN_VARIABLE = f"{INTERNAL_PREFIX}RUN"
ANSWERED_VARIABLE = f"{INTERNAL_PREFIX}ANSWERED_IMPORTS"
OVERLAID_VARIABLE = f"{INTERNAL_PREFIX}OVERLAID_IMPORTS"
PATCHED_VARIABLE = f"{INTERNAL_PREFIX}PATCHED_IMPORTS"  # boot/sitecustomize.py spells all four too
FOUND_WRONG = "found-wrong-result"
WRONG_RESULT_STATUS = 3
UNVERIFIED_STATUS = 4
_NEXT_STEP = "The program must compute on a GPU, or on the simulated one (--device sim)."
_EMPTIED = {"blind_spots": ["any process that began after the run's temporary folder was removed, if it was again"]}


def cover_children(environment: MutableMapping[str, str], settings: Settings, spool: Spool | None) -> None:
    """Make every Python process that inherits `environment` run under these settings."""
    run = {"settings": settings._asdict(), "spool": spool and spool.folder, "launcher": os.getpid()}
    environment[RUN_VARIABLE] = json.dumps(run)
    environment[ANSWERED_VARIABLE] = " ".join(ANSWERED_IMPORTS)
    environment[OVERLAID_VARIABLE] = " ".join(OVERLAID_IMPORTS)
    instead_of_cuda = settings.written_for == "cuda" and settings.device != "cuda"
    environment[PATCHED_VARIABLE] = " ".join(PATCHED_WITHOUT_TORCH if instead_of_cuda else ())
    add_hook(environment, "torchport.activation.child:start")
    if sys.platform == "darwin" and settings.written_for == "cuda":
        # Workers are forked, and Objective-C would end one that is the first to use a class. It reads this at start-up.
        environment.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")
    if instead_of_cuda:
        discard_built_wheels(environment, spool.folder if spool else None)
    if spool is not None and instead_of_cuda:
        try:
            add_to_path(environment, spool.folder)
        except OSError as error:
            say(f"there will be no stand-in for nvidia-smi: {error.strerror} in {spool.folder}.")


def run_program(command: list[str], settings: Settings, environment: dict[str, str]) -> int:
    spool = Spool.create()
    if spool is None:
        say("no temporary folder can be written, so each process will speak for itself. Set TMPDIR to change that.")
    remove_spool = spool.remove if spool else lambda: None
    is_verifying = settings.verify != "off"
    records: list[dict[str, Any]] = []
    try:
        if spool is not None and is_verifying:
            spool.open_journal(create=True)
        cover_children(environment, settings, spool)
        status = supervise(command, environment, abandoned=remove_spool)
        found_wrong = spool is not None and spool.has(FOUND_WRONG)
        if spool is not None:
            records = spool.records()
            if records and spool.was_emptied:
                records.append({"substitutions": [], "findings": [], "sections": {"verification": _EMPTIED}})
            # A program that failed before torchport could start has said why itself.
            close_run(
                records, settings if records or status == 0 else settings._replace(quiet=True), failed=status != 0
            )
    finally:
        remove_spool()
    gc.freeze()  # this process is about to end, and its last collection would only delay that
    if is_verifying and (found_wrong or any(record["findings"] for record in records)):
        return WRONG_RESULT_STATUS
    if is_verifying and status == 0 and not any(r["sections"].get("verification", {}).get("checked") for r in records):
        say(f"exit status {UNVERIFIED_STATUS}, because no result is known to have been checked. {_NEXT_STEP}")
        return UNVERIFIED_STATUS
    return status if status >= 0 else die_of(-status)
