"""Small projects and installed packages, written to a temporary folder and imported in the test's own process."""

import importlib
import sys
import textwrap

import pytest


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder, self.site = folder, folder / "site-packages"
        self.site.mkdir(parents=True)
        monkeypatch.syspath_prepend(self.site)
        monkeypatch.syspath_prepend(folder)

    def write(self, files, installed=False):
        for name, text in files.items():
            path = (self.site if installed else self.folder) / (name if "." in name else f"{name}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        importlib.invalidate_caches()

    def install(self, name, files, requires=""):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 9.9\n{requires and f'Requires-Dist: {requires}'}"
        self.write({**files, f"{name.replace('-', '_')}-9.9.dist-info/METADATA": metadata}, installed=True)

    def run(self, source, **others):
        """Import `source` as the module `sample`."""
        self.write({"sample": source, **others})
        return importlib.import_module("sample")


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    yield Project(folder, monkeypatch)
    for name, module in list(sys.modules.items()):
        variables = getattr(module, "__dict__", {})
        if str(variables.get("__file__") or variables.get("__path__")).count(str(folder)):
            del sys.modules[name]
