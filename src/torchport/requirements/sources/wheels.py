"""A wheel's metadata, without downloading the wheel where the server allows that."""

import importlib.metadata
import io
import re
import tempfile
import zipfile
from typing import IO, Any

from unearth import Link
from unearth.fetchers import PyPIClient

from torchport.requirements.sources.metadata import Metadata, Unreadable, from_distribution

_BLOCK = 1 << 17


def read_wheel(link: Link, session: PyPIClient) -> Metadata:
    if link.is_file:
        with link.file_path.open("rb") as stream:
            return _read_archive(stream)
    if link.dist_info_link and (response := session.get(link.dist_info_link.normalized)).is_success:
        return from_distribution(_Texts({"METADATA": response.text, "WHEEL": f"Tag: {link.filename[:-4]}"}))
    with tempfile.TemporaryFile() as copy:
        return _read_archive(_RemoteFile(link.url_without_fragment, session, copy))  # type: ignore[arg-type]


def _read_archive(stream: IO[bytes]) -> Metadata:
    with zipfile.ZipFile(stream) as archive:
        found = (re.fullmatch(r"[^/]+\.dist-info/(METADATA|WHEEL)", name) for name in archive.namelist())
        texts = {match[1]: archive.read(match[0]).decode(errors="replace") for match in found if match}
    if "METADATA" not in texts:
        raise Unreadable("the wheel has no metadata")
    return from_distribution(_Texts(texts))


class _Texts(importlib.metadata.Distribution):
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: object) -> Any:
        raise FileNotFoundError(path)


class _RemoteFile(io.RawIOBase):
    """Fetches into the sparse file `copy` the ranges that are read. A server that ignores ranges sends it all."""

    def __init__(self, url: str, session: PyPIClient, copy: IO[bytes]) -> None:
        self._url, self._session, self._copy = url, session, copy
        self._present: list[range] = []
        self._fetch(f"-{_BLOCK}")

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._copy.seek(offset, whence)

    def tell(self) -> int:
        return self._copy.tell()

    def read(self, size: int = -1) -> bytes:
        start, total = self.tell(), self._present[0].stop
        end = total if size < 0 else min(start + size, total)
        if start < end and not any(start in part and end - 1 in part for part in self._present):
            self._fetch(f"{start}-{min(max(end, start + _BLOCK), total) - 1}")
            self.seek(start)
        return self._copy.read(size)

    def _fetch(self, span: str) -> None:
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        with self._session.get_stream(self._url, headers=headers if span else None) as response:
            if span and response.status_code in (400, 405, 416, 501):  # some servers refuse a range from the end
                return self._fetch("")
            response.raise_for_status()
            given = re.match(r"bytes (\d+)", response.headers.get("Content-Range", ""))
            start = self.seek(int(given[1]) if given else 0)
            self._copy.writelines(response.iter_bytes())
            self._present.append(range(start, self.tell()))
