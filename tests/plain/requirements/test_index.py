"""The user's index settings, and an index over HTTP."""

import base64
import functools
import http.server
import json
import os
import re
import sys
import threading
from pathlib import Path

import pytest
from plain.requirements.packages import MAC, Packages, write

from torchport.requirements.installer import Pip, Uv


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        span = re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
        if server.status or self.headers.get("Authorization") != f"Basic {base64.b64encode(b'me:s3cret').decode()}":
            self.send_error(server.status or 401)
        elif path.is_dir() and server.uploaded:
            files = [{"url": each.name, "upload-time": server.uploaded} for each in path.glob("*.whl")]
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps({"files": files}).encode())
        elif span and server.ranges == "refused":
            self.send_error(501)
        elif span and server.ranges == "served":
            data = path.read_bytes()
            start, end = (int(span[1]), int(span[2]) + 1) if span[1] else (max(len(data) - int(span[2]), 0), len(data))
            server.sent += end - start
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
            self.end_headers()
            self.wfile.write(data[start:end])
        else:
            super().do_GET()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(packages, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(Handler, directory=packages.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.status, server.ranges, server.sent, server.uploaded = 0, "served", 0, ""
        server.url = f"http://me:s3cret@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", ["served", "ignored", "refused"])
def test_a_wheels_requirements_are_read_over_http(plan, packages, server, ranges):
    server.ranges = ranges
    packages.wheel("big", "1.0", "triton", files={"weights": "x" * 3_000_000})
    assert plan(f"-i {server.url}\nbig").lines[-1] == "# then, with --no-deps: big==1.0"
    assert server.sent < 500_000


def test_an_index_that_fails_is_not_taken_for_an_empty_one(plan, server):
    server.status = 503
    done = plan(f"-i {server.url}\nsympy")
    assert (done.status, done.lines) == (2, [])
    assert "could not read the package index" in done.said and "503" in done.said and "s3cret" not in done.said
    done = plan(f"--extra-index-url {server.url}\nsympy")
    assert done.status == 0 and "could not be read (HTTP status 503)" in done.said


@pytest.mark.parametrize(("year", "pin", "is_bound"), [(2023, "", True), (2025, "", False), (2023, "numpy>=2", False)])
def test_a_wheel_from_before_numpy_2_keeps_numpy_1(plan, packages, server, year, pin, is_bound):
    server.uploaded = f"{year}-01-01T00:00:00Z"
    packages.wheel("numpy", "1.26.4", tag=MAC)
    packages.wheel("numpy", "2.1.0", tag=MAC)
    packages.wheel("pandas", "1.5.3", "numpy>=1.21", tag=MAC)
    packages.wheel("reader", "1.0", "numpy", tag="py3-none-macosx_11_0_arm64")
    done = plan(f"-i {server.url}\nreader\npandas==1.5.3\n{pin}")
    assert ("numpy<2" in done.lines) == ("added numpy<2 (for pandas 1.5.3)" in done.said) == is_bound


def test_a_folder_of_wheels_is_searched_and_passed_on(plan, tmp_path):
    folder = Packages(tmp_path / "my wheels").wheel("tool", "1.0", "triton").parent
    lines = plan("-f 'my wheels/tool'\ntool").lines
    assert lines == [f"--find-links {folder.as_uri()}", "torch>=2.9", "# then, with --no-deps: tool==1.0"]


def test_pips_settings(tmp_path, monkeypatch):
    text = "[global]\nindex-url = https://a.invalid\nfind-links = /x\n[install]\nextra-index-url =\n  /b\n  /c\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path, {"pip.conf": text}) / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", "/y")
    settings = Pip([sys.executable, "-m", "pip", "install"], tmp_path).settings()
    assert settings[:4] == [
        ("--index-url", "https://a.invalid"),
        ("--extra-index-url", "/b"),
        ("--extra-index-url", "/c"),
        ("--find-links", "/y"),
    ]


def test_uvs_settings(tmp_path, monkeypatch):
    files = {
        "config/uv/uv.toml": "[[index]]\nurl = 'https://a.invalid'\ndefault = true",
        "pyproject.toml": "[[tool.uv.index]]\nurl = 'https://c.invalid'\n[[tool.uv.index]]\nurl = 'x'\nexplicit = true",
    }
    monkeypatch.setenv("XDG_CONFIG_HOME", os.fspath(write(tmp_path, files) / "config"))
    monkeypatch.setenv("UV_INDEX", "mine=https://b.invalid/?a=b")
    uv = Uv(["uv"], tmp_path)
    assert uv.settings()[-2:] == [("--index-url", "https://a.invalid"), ("--extra-index-url", "https://b.invalid/?a=b")]
    assert uv.project_settings() == [(("--extra-index-url", "https://c.invalid"), "pyproject.toml")]
