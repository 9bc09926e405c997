"""The start-up hook of a process below `torchport run`."""

import json
import os

from torchport.activation.features import activate
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings
from torchport.launch.launcher import RUN_VARIABLE
from torchport.launch.spool import Spool


def start() -> None:
    if Runtime.active is not None or RUN_VARIABLE not in os.environ:
        return
    run = json.loads(os.environ[RUN_VARIABLE])
    settings = Settings(**run["settings"])
    settings = settings._replace(truthful=tuple(settings.truthful), provide=tuple(settings.provide))  # JSON has lists
    is_verifying = settings.verify != "off"
    spool = Spool(run["spool"], run.get("launcher") if is_verifying else None) if run["spool"] else None
    if spool is not None and is_verifying:
        spool.open_journal()
    activate(settings, spool)
