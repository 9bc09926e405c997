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
    settings = Settings(
        **{name: tuple(each) if isinstance(each, list) else each for name, each in run["settings"].items()}
    )
    activate(settings, Spool(run["spool"]) if run["spool"] else None)
