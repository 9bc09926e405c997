"""Translating TorchScript files, which torch reads and writes in C++."""

from __future__ import annotations

import io
import pickletools
import re
import struct
import zipfile
from collections.abc import Callable
from typing import Any

from torchport.redirect.context import Redirect

_OUR_OP = re.compile(rb"ops\.torchport\.(\w+)\(")
_NATIVE_CALLS = {
    b"get_device": b"torch.get_device(",
    b"cuda": b"torch.cuda(",
    b"factory_device": b"(",
    b"real_device": b"(",
    b"real_optional_device": b"(",
}


def for_any_machine(redirect: Redirect, file: Any) -> bytes:
    """The file as the device that the program was written for would have saved it, without our ops."""
    real, written_for = redirect.real, redirect.written_for
    renames = redirect.runtime.translates and not redirect.backend.is_host

    def code(text: bytes) -> bytes:
        text = _OUR_OP.sub(lambda call: _NATIVE_CALLS.get(call[1], b"ops.prim.%s(" % call[1]), text)
        return (
            text.replace(b'torch.device("%s' % real.encode(), b'torch.device("%s' % written_for.encode())
            if renames
            else text
        )

    return _rewrite(
        file, code, lambda place: f"{written_for}:0" if renames and place.startswith(real) else place
    ).getvalue()


def for_this_machine(redirect: Redirect, file: Any) -> io.BytesIO:
    def location(place: str) -> str:
        return place if redirect.names[place] is None else "cpu" if redirect.backend.is_host else f"{redirect.real}:0"

    source = io.BytesIO(file.read()) if hasattr(file, "read") else file
    try:
        return _rewrite(source, lambda text: text, location)
    except zipfile.BadZipFile:  # torch names the mistake
        return io.BytesIO(source.getvalue()) if isinstance(source, io.BytesIO) else source


def _rewrite(file: Any, code: Callable[[bytes], bytes], location: Callable[[str], str]) -> io.BytesIO:
    rewritten = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(rewritten, "w") as target:
        for name in source.namelist():
            data, inner = source.read(name), name.partition("/")[2]
            if inner.startswith("code/") and inner.endswith(".py"):
                data = code(data)
            elif inner in ("data.pkl", "constants.pkl", "traced_inputs.pkl"):
                data = _relocate(data, location)
            target.writestr(name, data)
    rewritten.seek(0)
    return rewritten


def _relocate(pickled: bytes, location: Callable[[str], str]) -> bytes:
    """Rewrite where each storage lives. Its record ends with the location, the size and BINPERSID."""
    steps = [step for step in pickletools.genops(pickled) if "PUT" not in step[0].name]
    pieces, copied = [], 0
    for (opcode, text, start), (closing, _, _) in zip(steps, steps[3:], strict=False):
        if closing.name == "BINPERSID" and opcode.name == "BINUNICODE" and text is not None and start is not None:
            wanted = location(text).encode()
            pieces += [pickled[copied:start], b"X" + struct.pack("<I", len(wanted)) + wanted]
            copied = start + 5 + len(text.encode())
    return b"".join([*pieces, pickled[copied:]])
