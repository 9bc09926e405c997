"""Which ops a Mac has. Op names here have no "aten::", and a bare name is the default overload."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

FUNCTIONS_FILE = "packaged/ATen/native/native_functions.yaml"  # in torchgen, and the same on every platform
DATA = Path(__file__).with_name("data")
_COMPOSITES = {"CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}
_METADATA_OPS = ("set_.", "resize_", "is_set_to")


class Table(NamedTuple):
    native: list[str]
    missing: list[str]  # the CPU has a kernel; mps has neither a kernel nor a composite
    sparse_native: list[str]
    sparse_missing: list[str]
    metadata_only: list[str]  # views and the like


class Op(NamedTuple):
    keys: set[str]  # the dispatch keys that have a kernel
    delegate: str | None  # the structured op that does the work
    is_metadata_only: bool

    def lacks(self, key: str, other_key: str) -> bool:
        """Whether `other_key` has a kernel, and `key` has neither a kernel nor a composite."""
        return other_key in self.keys and not self.keys & {key, *_COMPOSITES}


def read_ops(functions_yaml: str) -> dict[str, Op]:
    """The file is regular enough to need no YAML parser, which torch lacks."""
    ops = {}
    for entry in re.sub(r"(?m)(^|\s)#.*$", "", functions_yaml).split("\n- func: ")[1:]:
        name = entry[: entry.index("(")]
        lines = re.search(r"\n  dispatch:\s*?((?:\n(?: {3,}.*|\s*$))+)", entry, re.MULTILINE)
        keys = {key for row in re.findall(r"(?m)^ +([\w, ]+):", lines[1] if lines else "") for key in _split(row)}
        if "ufunc_inner_loop:" in entry:
            keys.add("CPU")
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        is_view = re.search(r"-> Tensor\(\w\)", entry) is not None
        ops[name] = Op(keys, delegate[1] if delegate else None, is_view or name.startswith(_METADATA_OPS))
    for op in ops.values():
        if op.delegate:
            op.keys.update(ops[op.delegate].keys & {"CPU", "CUDA", "MPS"})
    return ops


def derive(functions_yaml: str) -> Table:
    ops = read_ops(functions_yaml)

    def having(key: str) -> list[str]:
        return sorted(name for name, op in ops.items() if key in op.keys)

    def lacking(key: str, host_key: str) -> list[str]:
        return sorted(name for name, op in ops.items() if op.lacks(key, host_key))

    native = having("MPS")
    return Table(
        native,
        lacking("MPS", "CPU"),
        having("SparseMPS"),
        lacking("SparseMPS", "SparseCPU"),
        [name for name in native if ops[name].is_metadata_only],
    )


def _split(row: str) -> list[str]:
    return row.replace(",", " ").split()


@functools.cache
def profiles() -> dict[str, dict[str, Any]]:
    """What was read off the macOS wheels, oldest release first. tools/sim_tables.py writes the file."""
    return json.loads((DATA / "profiles.json").read_bytes())["profiles"]


def bug_catalog() -> dict[str, dict[str, str]]:
    return json.loads((DATA / "bugs.json").read_bytes())["bugs"]


@functools.cache
def hazard_catalog() -> dict[str, dict[str, Any]]:
    return json.loads((DATA / "hazards.json").read_bytes())["hazards"]
