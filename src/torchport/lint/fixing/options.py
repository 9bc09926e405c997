"""The options of `fix`. Precedence: flag, `TORCHPORT_FIX_*` variable, `[tool.torchport.fix]` in pyproject.toml."""

from __future__ import annotations

import os
import shlex
from typing import Any, NamedTuple

from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.core.settings import SWITCH_WORDS, project_table
from torchport.lint.formats import printable
from torchport.lint.rules import CODES


class Options(NamedTuple):
    check: bool = False
    select: frozenset[str] | None = None
    test: str | None = None


def load_options(**flags: Any) -> Options:
    """A flag that is None was not given."""
    path, table = project_table()
    in_file = table.get("fix", {})
    if not isinstance(in_file, dict):
        raise UsageError(f"tool.torchport.fix in {path} is not a table. Write it as [tool.torchport.fix].")
    given = {name: (value, f"{name} in [tool.torchport.fix] of {path}") for name, value in in_file.items()}
    # The file may be a stranger's, so its command is only offered.
    offered = _checked("test", *given.pop("test")) if "test" in given else None
    for name in Options._fields:
        if text := os.environ.get(variable := f"TORCHPORT_FIX_{name.upper()}"):
            given[name] = text, variable
        if flags.get(name) is not None:
            given[name] = flags[name], f"--{name}"
    options = Options(**{name: _checked(name, value, source) for name, (value, source) in given.items()})
    if offered and options.test is None:
        say(printable(f"{path} names a test, which is not run unasked. To use it, pass --test {shlex.quote(offered)}"))
    return options


def _checked(name: str, value: Any, source: str) -> Any:
    if name == "check":
        if str(value).lower() not in SWITCH_WORDS:
            raise UsageError(f"{source} must be true or false, not {value!r}.")
        return SWITCH_WORDS[str(value).lower()]
    if name == "test":
        if not isinstance(value, str) or not value.strip():
            raise UsageError(f'{source} must be a command, such as "python train.py --steps 2", not {value!r}.')
        return value
    if name != "select":
        raise UsageError(f"unknown setting {source}. The settings are: {', '.join(Options._fields)}.")
    prefixes = " ".join(map(str, value if isinstance(value, list) else [value])).upper().replace(",", " ").split()
    for prefix in prefixes or [""]:
        if not prefix or not any(code.startswith(prefix) for code in CODES):
            raise UsageError(f"unknown rule {prefix!r} in {source}. The rules are {min(CODES)} to {max(CODES)}.")
    return frozenset(code for code in CODES if code.startswith(tuple(prefixes)))
