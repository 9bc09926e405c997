"""What each record names exists, and what is derived from the records agrees with them."""

import importlib.machinery
import inspect

import pytest
from plain.lint.helpers import codes

from torchport.catalog import ANSWERED_IMPORTS, BY_IMPORT_NAME, PACKAGES
from torchport.core.imports import resolve

each_record = pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.imports[0])


@each_record
def test_a_record_names_only_what_exists(package):
    assert all(BY_IMPORT_NAME[name] is package for name in package.imports), "another record has this import name"
    for module in [*package.stand_in, *package.patches_always, *package.sees_real_device]:
        assert module.partition(".")[0] in package.imports
    # Only a package with a stand-in patches others: those that would load its kernels by their own means.
    assert package.stand_in or all(module.partition(".")[0] in package.imports for module in package.patches)
    for function in filter(None, [*package.patches.values(), *package.patches_always.values(), package.other_names]):
        inspect.signature(resolve(function)).bind("first", "second")
    for module, sources in package.stand_in.items():
        assert "." not in module or module.rpartition(".")[0] in package.stand_in, "its parent is not listed"
        for source in sources:
            for path in [source] if ":" in source else [f"{source}:{name}" for name in resolve(source).__all__]:
                resolve(path)
    assert not package.stand_in or package.advice or package.other_names, "an uncovered name would get no advice"


@each_record
def test_lint_reports_the_packages_that_need_cuda(package):
    for name in package.imports:
        assert ("TP016" in codes(f"import {name}.part")) == package.needs_cuda
        assert "TP016" not in codes(f"import {name}_notes")


def test_the_catalog_imports_no_other_part_of_torchport(python):
    done = python("-c", "import sys, torchport.catalog; print(*(name for name in sys.modules if 'torch' in name))")
    assert {name for name in done.stdout.split() if not name.startswith("torchport.catalog")} == {"torchport"}


def test_every_answered_import_reaches_a_process_that_has_no_torch_yet(cli):
    code = "import os; print(os.environ['_TORCHPORT_ANSWERED_IMPORTS'])"
    assert tuple(cli("run", "-c", code).stdout.split()) == ANSWERED_IMPORTS


@pytest.mark.skipif(bool(importlib.machinery.PathFinder.find_spec("pycuda")), reason="pycuda is installed")
def test_an_import_before_torch_gets_its_advice(cli):
    done = cli("run", "--device", "cpu", "-c", "import pycuda.driver")
    assert "pycuda runs only on an NVIDIA GPU (at <string>:1). Rewrite that part" in done.stderr
