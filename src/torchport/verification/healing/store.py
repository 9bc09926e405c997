"""Remembered cures: one small file each, written whole or not at all, so that parallel runs need no lock."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from torchport.core.messages import say

VERSION = 1
MAX_BYTES = 2**14  # of one file
# From the cheapest to the surest.
CURES = {
    "blocking": "a blocking copy",
    "contiguous": "contiguous copies",
    "copy": "copies of its results",
    "decomposition": "other ops on the device",
    "cpu": "the CPU",
}
# A cure may be kept to the calls that have what made the op wrong.
SCOPES = {"views": "views", "mixed": "mixed dtypes", "not-float32": "dtypes other than float32"}


class Machine(NamedTuple):
    torch: str
    os: str
    device: str
    chip: str


class Cure(NamedTuple):
    op: str  # "aten::add_.Tensor"
    method: str  # a key of CURES
    only: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        return CURES[self.method] + (f", for {' and '.join(SCOPES[each] for each in self.only)}" if self.only else "")


class Entry(NamedTuple):
    machine: Machine
    cure: Cure
    path: str


def may_exist() -> bool:
    """A quick look in each place that platformdirs could choose. Importing it would slow every start."""
    homes = [os.environ.get("XDG_DATA_HOME"), os.environ.get("LOCALAPPDATA")]
    homes += [os.path.expanduser(each) for each in ("~/.local/share", "~/Library/Application Support")]
    return any(home and os.path.exists(os.path.join(home, "torchport", "cures")) for home in homes)


def folder() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("torchport", appauthor=False), "cures")


def system() -> str:
    import platform

    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}"
    return f"{platform.system()} {platform.release()}"


def this_machine(device_type: str) -> Machine:
    """Asking for the chip's name starts the device."""
    import torch

    if device_type == "mps":
        chip = torch.backends.mps.get_name()
    else:
        chip = getattr(torch.get_device_module(device_type), "get_device_name", lambda: device_type)()
    return Machine(str(torch.__version__), system(), device_type, chip)


def _paths() -> list[str]:
    place = folder()
    try:
        return sorted(os.path.join(place, name) for name in os.listdir(place) if name.endswith(".json"))
    except FileNotFoundError:
        return []
    except OSError as error:
        say(f"ignoring the remembered cures: cannot read {place}: {error.strerror}.")
        return []


def load() -> list[Entry]:
    entries = []
    for path in _paths():
        try:
            entries.append(_read(path))
        except FileNotFoundError:  # cleared meanwhile
            continue
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            why = "it is damaged" if not isinstance(error, _NewerError) else "it is from another torchport"
            say(f"ignoring the remembered cure {path}: {why}. `torchport cures --clear` removes it.")
    return entries


class _NewerError(ValueError):
    pass


def _read(path: str) -> Entry:
    import json
    import re

    if not os.path.isfile(path):
        raise ValueError(path)
    with open(path, "rb") as file:
        data = json.loads(file.read(MAX_BYTES))
    if data["version"] != VERSION:
        raise _NewerError(path)
    machine, cure = Machine(**data["machine"]), Cure(data["op"], data["cure"], tuple(data["only"]))
    is_sound = all(isinstance(each, str) for each in machine) and re.fullmatch(r"\w+::\w+(\.\w+)?", cure.op)
    if not is_sound or cure.method not in CURES or not set(cure.only) <= set(SCOPES):
        raise ValueError(path)
    return Entry(machine, cure, path)


def remember(machine: Machine, cure: Cure) -> bool:
    import hashlib
    import json

    from torchport.core.files import write_atomically

    cure_fields = {"op": cure.op, "cure": cure.method, "only": cure.only}
    data: dict[str, Any] = {"version": VERSION, "machine": machine._asdict(), **cure_fields}
    content = json.dumps(data, indent=1).encode()
    try:
        place = folder()
        os.makedirs(place, mode=0o700, exist_ok=True)
        write_atomically(os.path.join(place, f"{hashlib.sha256(content).hexdigest()[:20]}.json"), content)
    except (OSError, ImportError) as error:
        say(f"the cure for {cure.op} holds for this run only: it could not be stored ({error}).")
        return False
    return True


def clear() -> int:
    """Forget every cure, damaged ones too. Returns how many files there were."""
    import shutil

    place, count = folder(), len(_paths())
    if os.path.isdir(place) and not os.path.islink(place):
        shutil.rmtree(place)
    elif os.path.lexists(place):
        os.unlink(place)
    return count
