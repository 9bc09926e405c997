"""Which of several GPUs each tensor of a checkpoint is on.

A location must stay b"cpu", so that plain torch loads the file. So each GPU has a b"cpu" object of its own, which
pickle keeps apart. One more record in the archive, which torch ignores, lists their GPUs in order of first appearance.
"""

from __future__ import annotations

import json
import threading
from typing import Any

from torchport.compat.patching import Function, wrap
from torchport.compat.private_names import place
from torchport.core.errors import TorchportError
from torchport.gpus.visible import gpu_count
from torchport.redirect.context import Redirect

RECORD, VERSION = "torchport_gpus.json", 1


class _Archive(threading.local):
    written: dict[int, bytes] | None = None  # each GPU's location
    listed: list[int] | None = None
    read: list[bytes] | None = None


class SavedGpus:
    def __init__(self, redirect: Redirect) -> None:
        assert redirect.several is not None
        self._redirect, self._gpus, self._archive = redirect, redirect.several, _Archive()
        wrap(redirect.ledger, *place("_save"), self._saving)
        wrap(redirect.ledger, *place("_load"), self._loading)

    def location_for(self, storage: Any, location: bytes) -> bytes:
        index = self._gpus.gpu_of(storage).index
        if self._archive.written is not None:
            return self._archive.written.setdefault(index, bytes(bytearray(location)))
        if self._gpus.are_in_use and index != self._redirect.names.current.get():
            self._redirect.events.substitution(
                "pickling a tensor of another GPU", "one that is loaded on the current GPU", "differs", "gpus"
            ).hit_line()
        return location

    def gpu_at(self, location: bytes) -> int | None:
        """None if the file does not say, or names a GPU that this process does not see."""
        listed, read = self._archive.listed, self._archive.read
        if listed is None or read is None:
            return None
        if not any(each is location for each in read):
            read.append(location)
        index = next((gpu for each, gpu in zip(read, listed, strict=False) if each is location), None)
        return index if index in range(gpu_count()) else None

    def _saving(self, save: Function) -> Function:
        def save_with_gpus(saved: Any, archive: Any, /, *args: Any, **kwargs: Any) -> None:
            outer, self._archive.written = self._archive.written, {}
            try:
                save(saved, archive, *args, **kwargs)
                if gpus := list(self._archive.written):
                    text = json.dumps({"version": VERSION, "gpus": gpus})
                    archive.write_record(RECORD, text, len(text))
            finally:
                self._archive.written = outer

        return save_with_gpus

    def _loading(self, load: Function) -> Function:
        def load_with_gpus(archive: Any, /, *args: Any, **kwargs: Any) -> Any:
            outer = self._archive.listed, self._archive.read
            self._archive.listed, self._archive.read = _listed_in(archive), []
            try:
                return load(archive, *args, **kwargs)
            finally:
                self._archive.listed, self._archive.read = outer

        return load_with_gpus


def _listed_in(archive: Any) -> list[int] | None:
    if not archive.has_record(RECORD):
        return None
    try:
        record = json.loads(archive.get_record(RECORD))
        if record["version"] == VERSION:
            return [int(each) for each in record["gpus"]]
    except (ValueError, LookupError, TypeError):
        pass
    raise TorchportError(
        "torchport: this checkpoint's torchport_gpus.json is damaged or of a later version. "
        "Upgrade torchport, or load the file without --gpus."
    )
