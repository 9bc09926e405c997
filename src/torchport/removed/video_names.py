"""Puts the video functions back into a torchvision that has dropped them."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from torchport.removed import attributes
from torchport.removed.records import Process, moved, renamed

_MODULE = "torchvision.io.video"
_PUBLIC = moved(".video", "read_video read_video_timestamps write_video")
_PRIVATE = renamed(".video", _av_available="has_av", _check_av_available="require_av")


def install(process: Process, io: ModuleType) -> None:
    if "read_video" in vars(io):
        return
    # The file is still there, and fails to import, so no fallback finder would be asked for it.
    module = ModuleType(_MODULE, f"torchport's version of {_MODULE}.")
    module.__spec__ = ModuleSpec(_MODULE, None, origin="torchport")
    process.ledger.set_item(sys.modules, _MODULE, module)
    attributes.restore_in_module(process, {**_PUBLIC, **_PRIVATE}, module)
    attributes.restore_in_module(process, {**_PUBLIC, "video": _MODULE}, io)
