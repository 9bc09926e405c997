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
    activate(settings, Spool(run["spool"]) if run["spool"] else None)
