"""Building the native part, with the installed torch's table of ops."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch

from torchport.compat import native_build
from torchport.core.errors import UsageError
from torchport.core.releases import how_to_get_a_supported_torch, release_of
from torchport.sim import tables
from torchport.sim.options import TORCH_PROFILES

SOURCES = Path(__file__).with_name("native")


class Build(NamedTuple):
    library: Path
    table: tables.Table


def ensure_built() -> Build:
    release = release_of(torch.__version__)
    advice = "It needs C++20 (g++ 11 or later); set CXX to choose a compiler."
    if release > release_of(TORCH_PROFILES[-1]):
        advice = (
            f"The simulator knows releases up to {TORCH_PROFILES[-1]}, and this one's C++ interface has probably "
            f"changed. {how_to_get_a_supported_torch()}"
        )
    options = "-O1", "-fvisibility=hidden", "-w", "-s", "-DNDEBUG", "-DSIM_TORCH_VERSION={}{:03}".format(*release)
    recipe = native_build.Recipe(
        title="the simulated Mac",
        folder="sim",
        prefix="mps",
        inputs=[*sorted(SOURCES.glob("*.h")), SOURCES / "sim.cpp", Path(tables.__file__)],
        arguments=[*options, str(SOURCES / "sim.cpp")],
        derive=lambda: _installed_table()._asdict(),
        advice=advice,
    )
    library, table = native_build.ensure_built(recipe)
    return Build(library, tables.Table(**table))


def _installed_table() -> tables.Table:
    path = native_build.TORCH_FOLDER.with_name("torchgen") / tables.FUNCTIONS_FILE
    if not path.is_file() or not (native_build.headers_folder() / "ATen").is_dir():
        raise UsageError(
            f"the torch in {native_build.TORCH_FOLDER} lacks its C++ headers or its list of ops, "
            "which the simulated Mac is built from. Install torch from an official wheel."
        )
    return tables.derive(path.read_text(encoding="utf-8"))
