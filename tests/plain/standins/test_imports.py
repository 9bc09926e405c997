"""Who gets a stand-in, and who is left to their own portable path."""

import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
import textwrap

import pytest
import torch

from torchport import standins
from torchport.catalog import BY_IMPORT_NAME
from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.core.settings import Settings

PACKAGES = [name for name, package in BY_IMPORT_NAME.items() if package.stand_in]
MODULES = [module for name in PACKAGES for module in BY_IMPORT_NAME[name].stand_in]


@pytest.fixture
def runtime():
    runtime = Runtime(Settings(), torch.device("cpu"), "cuda")
    runtime.ledger.set(Runtime, "active", runtime)
    standins.install(runtime)
    yield runtime
    runtime.ledger.undo()


@pytest.fixture
def run(runtime, tmp_path, monkeypatch):
    """Import `source` as the package `sample`, beside some further files."""

    def run(source, **others):
        for name, text in {"sample/__init__": source, **others}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("sample")

    yield run
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def needs_absent(package):
    if importlib.machinery.PathFinder.find_spec(package):
        pytest.skip(f"the real {package} is installed")


@pytest.mark.parametrize("name", MODULES)
def test_every_module_imports_in_every_form(run, name):
    needs_absent(name.partition(".")[0])
    parent, _, last = name.rpartition(".")
    third = f"from {parent} import {last} as third" if parent else "third = second"
    sample = run(f"import {name}\nimport {name} as second\nfrom {name} import *\n{third}\nfirst = {name}")
    assert sample.first is sample.second is sample.third is importlib.import_module(name)


@pytest.mark.parametrize("package", PACKAGES)
def test_probes_see_nothing_even_after_an_import(run, package):
    needs_absent(package)
    for _ in range(2):
        assert importlib.util.find_spec(package) is None
        with pytest.raises(ModuleNotFoundError):
            importlib.util.find_spec(f"{package}.ops")
        with pytest.raises(importlib.metadata.PackageNotFoundError):
            importlib.metadata.version(package)
        assert importlib.import_module(package).__name__ == package


@pytest.mark.parametrize(
    ("source", "supplied"),
    [
        ("try:\n import apex\nexcept ImportError:\n pass", False),
        ("try:\n from apex import optimizers as apex\nexcept:\n pass", False),
        ("import apex.optimizers as first\ntry:\n import apex.optimizers\nexcept (OSError, Exception):\n pass", False),
        ("import contextlib\nwith contextlib.suppress(ImportError):\n import apex", False),
        ("import importlib\ntry:\n apex = importlib.import_module('apex')\nexcept ImportError:\n pass", False),
        ("try:\n from .backend import apex\nexcept Exception:\n pass", False),
        ("def load():\n import apex\n return apex\ntry:\n apex = load()\nexcept ImportError:\n pass", False),
        ("for _ in 'x':\n try:\n  import apex\n except ImportError as e:\n  if e.name: break\n  raise", False),
        ("exec('try:\\n import apex\\nexcept ImportError:\\n pass')", False),
        ("def main():\n import apex\n return apex\ntry:\n apex = main()\nexcept Exception:\n pass", True),
        ("try:\n import apex\nexcept ImportError:\n raise ImportError('install apex')", True),
        ("import sys\ntry:\n import apex\nexcept ImportError:\n print('install apex')\n sys.exit(1)", True),
        ("try:\n import apex\nexcept KeyError:\n pass", True),
        ("try:\n import no_such_package\nexcept ImportError:\n import apex", True),
        ("try:\n def load():\n  import apex\n  return apex\nexcept ImportError:\n pass\napex = load()", True),
    ],
)
def test_an_import_with_a_fallback_is_a_probe(run, source, supplied):
    assert hasattr(run(source, **{"sample/backend": "import apex"}), "apex") == supplied


def test_the_real_package_wins(run):
    assert run("import apex", apex="real = True").apex.real


@pytest.mark.parametrize("source", ["from apex import contrib", "import apex.contrib", "import apex; apex.contrib"])
def test_an_uncovered_name_says_so(run, source):
    with pytest.raises(NotPortableError, match=r"does not cover apex.contrib \(at .*__init__.py:1\). Use torch.amp"):
        run(source)
    assert importlib.util.find_spec("apex") is None


def test_uses_are_counted(run, runtime):
    q = torch.ones(1, 1, 1, 2)
    run("from flash_attn import flash_attn_func").flash_attn_func(q, q, q)
    assert [(each["what"], each["file"]) for each in runtime.events.as_json()["substitutions"]] == [
        ("flash_attn", __file__)
    ]


def test_pycuda_stops_at_its_import(run):
    needs_absent("pycuda")
    with pytest.raises(ImportError, match=r"pycuda runs only on an NVIDIA GPU \(at .*__init__.py:1\)"):
        run("import pycuda")


@pytest.mark.parametrize(("real", "written_for"), [("cuda", "cuda"), ("cpu", "mps")])
def test_nothing_is_supplied_unless_cuda_is_translated(real, written_for):
    runtime = Runtime(Settings(), torch.device(real), written_for)
    standins.install(runtime)
    assert len(runtime.ledger) == 0
