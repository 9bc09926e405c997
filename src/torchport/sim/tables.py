"""Which ops a Mac has. Op names here have no "aten::", and a bare name is the default overload."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

FUNCTIONS_FILE = "packaged/ATen/native/native_functions.yaml"  # in torchgen, and the same on every platform
DATA = Path(__file__).with_name("data")
_COMPOSITES = {"CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}


class Table(NamedTuple):
    native: list[str]
    missing: list[str]  # the CPU has a kernel; mps has neither a kernel nor a composite
    sparse_native: list[str]
    sparse_missing: list[str]
    metadata_only: list[str]  # views and the like


def derive(functions_yaml: str) -> Table:
    """Read a table off torch's list of ops. The file is regular enough to need no YAML parser, which torch lacks."""
    keys: dict[str, set[str]] = {}
    delegates: dict[str, str] = {}
    metadata_only = []
    for entry in re.sub(r"(?m)(^|\s)#.*$", "", functions_yaml).split("\n- func: ")[1:]:
        name = entry[: entry.index("(")]
        lines = re.search(r"\n  dispatch:\s*?((?:\n(?: {3,}.*|\s*$))+)", entry, re.MULTILINE)
        keys[name] = {key for row in re.findall(r"(?m)^ +([\w, ]+):", lines[1] if lines else "") for key in _split(row)}
        if "ufunc_inner_loop:" in entry:
            keys[name].add("CPU")
        if delegate := re.search(r"structured_delegate: (\S+)", entry):
            delegates[name] = delegate[1]
        if re.search(r"-> Tensor\(\w\)", entry) or name.startswith(("set_.", "resize_", "is_set_to")):
            metadata_only.append(name)
    for name, delegate_name in delegates.items():
        keys[name] |= keys[delegate_name] & {"CPU", "MPS"}

    def having(key: str) -> list[str]:
        return sorted(name for name in keys if key in keys[name])

    def lacking(key: str, host_key: str) -> list[str]:
        return [name for name in having(host_key) if not keys[name] & {key, *_COMPOSITES}]

    native = having("MPS")
    return Table(
        native,
        lacking("MPS", "CPU"),
        having("SparseMPS"),
        lacking("SparseMPS", "SparseCPU"),
        sorted(set(metadata_only) & set(native)),
    )


def _split(row: str) -> list[str]:
    return row.replace(",", " ").split()


def profiles() -> dict[str, dict[str, Any]]:
    """What was read off the macOS wheels, oldest release first. tools/sim_tables.py writes the file."""
    return json.loads((DATA / "profiles.json").read_bytes())["profiles"]
