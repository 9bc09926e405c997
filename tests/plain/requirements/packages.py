"""A folder of tiny wheels and source releases, laid out as an index."""

import io
import tarfile
import zipfile

from packaging import tags
from packaging.utils import canonicalize_name

PYTHON = f"cp{tags.interpreter_version()}"
PURE = "py3-none-any"
MAC = f"{PYTHON}-{PYTHON}-macosx_11_0_arm64"
LINUX = f"{PYTHON}-{PYTHON}-manylinux_2_17_x86_64"
OLD_PYTHON = "cp37-cp37m-macosx_11_0_arm64"
HERE = str(next(iter(tags.sys_tags())))


def metadata(name, version, requires):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + "".join(
        f"Requires-Dist: {line}\n" for line in requires
    )


class Packages:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def wheel(self, name, version, *requires, tag=PURE, files=None, **attributes):
        stem = f"{name.replace('-', '_')}-{version}"
        contents = {
            f"{stem}.dist-info/METADATA": metadata(name, version, requires),
            f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            **(files or {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}),
        }
        contents[f"{stem}.dist-info/RECORD"] = "".join(
            f"{file},,\n" for file in [*contents, f"{stem}.dist-info/RECORD"]
        )
        path = self._list(name, f"{stem}-{tag}.whl", attributes)
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in contents.items():
                archive.writestr(file, text)
        return path

    def sdist(self, name, version, *requires, files=None):
        """As older setuptools made them: the requirements are only in the .egg-info."""
        module = name.replace("-", "_")
        contents = {
            "PKG-INFO": metadata(name, version, ()),
            f"{module}.egg-info/PKG-INFO": metadata(name, version, ()),
            f"{module}.egg-info/requires.txt": "\n".join(requires),
            "setup.py": f"from setuptools import setup\nsetup(name={name!r}, version={version!r})\n",
            **(files or {}),
        }
        path = self._list(name, f"{name}-{version}.tar.gz", {})
        with tarfile.open(path, "w:gz") as archive:
            for file, text in contents.items():
                entry = tarfile.TarInfo(f"{name}-{version}/{file}")
                entry.size, entry.mtime = len(text), 1_700_000_000
                archive.addfile(entry, io.BytesIO(text.encode()))
        return path

    def _list(self, name, filename, attributes):
        folder = self.root / canonicalize_name(name)
        folder.mkdir(exist_ok=True)
        written = "".join(f' data-{key.replace("_", "-")}="{value}"' for key, value in attributes.items())
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{filename}"{written}>{filename}</a>\n')
        return folder / filename


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
