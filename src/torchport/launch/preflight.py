"""Refusing bad input before the program starts, without paying for an import of torch."""

import os
import re
import sys
from importlib.machinery import PathFinder

from torchport.catalog import PACKAGES
from torchport.core.devices import ACCELERATORS, absent_device
from torchport.core.errors import UsageError

REPORT_SUFFIXES = (".json", ".html")


def check_device(kind: str, command: list[str]) -> None:
    """Refuse a device that is certainly absent. The program's own process decides the other cases."""
    if kind not in ACCELERATORS:
        return
    if (kind == "mps") != (sys.platform == "darwin"):
        raise absent_device(kind)
    if kind != "mps" and command[0] == sys.executable and not _torch_may_support(kind):
        raise absent_device(kind)


def _torch_may_support(kind: str) -> bool:
    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return True
    try:
        with open(os.path.join(os.path.dirname(spec.origin), "version.py"), encoding="utf-8") as file:
            absent = re.findall(r"^(\w+)\b.*= None$", file.read(), re.MULTILINE)
    except OSError:
        return True
    return kind not in absent or (kind == "cuda" and "hip" not in absent)


def check_provided(names: tuple[str, ...]) -> tuple[str, ...]:
    """The import names of the stand-ins that these names mean. A name on PyPI will do too."""
    meanings: dict[str, list[str]] = {}
    for package in PACKAGES if names else ():
        modules = [module for module in package.imports if module in package.stand_in]
        for name in (*package.imports, *package.pypi, *package.listed_as) if modules else ():
            meanings[name.lower().replace("-", "_")] = modules
    provided = []
    for name in names:
        if (found := meanings.get(name.lower().replace("-", "_"))) is None:
            known = ", ".join(sorted({module for modules in meanings.values() for module in modules}))
            raise UsageError(f"cannot provide {name!r}, because it has no stand-in. Use one of {known}.")
        provided += found
    return tuple(dict.fromkeys(provided))


def check_report_path(path: str) -> str:
    """The report's absolute path, if a report can be written there."""
    if not path.lower().endswith(REPORT_SUFFIXES):
        raise UsageError(f"cannot tell the format of the report {path!r}. End its name with .json or .html.")
    target = os.path.realpath(path)
    if os.path.isdir(target):
        raise UsageError(f"the report {path!r} is a folder. Give --report a file name.")
    probe = os.path.join(os.path.dirname(target), f".torchport-{os.urandom(6).hex()}.tmp")
    try:
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise PermissionError(13, "Permission denied")
        os.close(os.open(probe, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        os.unlink(probe)
    except OSError as error:
        raise UsageError(f"cannot write the report {path!r}: {error.strerror}. Give --report another path.") from None
    return os.path.abspath(path)
