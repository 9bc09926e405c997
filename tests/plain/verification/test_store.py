import concurrent.futures
import json
import os
import pathlib

import pytest

from torchport.cli import main
from torchport.verification.healing import store
from torchport.verification.healing.store import Cure, Machine

MACHINE = Machine("2.13.0", "macOS 15.1", "mps", "Apple M2")
FIELDS = {"op": "aten::abs", "cure": "cpu", "only": ["not-float32"]}
CURE = Cure("aten::abs", "cpu", ("not-float32",))


def test_cures_are_listed_and_cleared(capsys):
    assert not store.may_exist()
    store.remember(MACHINE, CURE)
    store.remember(MACHINE, CURE)
    assert store.may_exist() and main(["cures"]) == 0
    assert capsys.readouterr().out.splitlines()[:2] == [
        "Apple M2 (mps), torch 2.13.0, macOS 15.1",
        "  aten::abs: the CPU, for dtypes other than float32",
    ]
    assert main(["cures", "--clear"]) == main(["cures"]) == 0
    assert capsys.readouterr().out == "forgot 1 cure\nno cures are remembered\n"
    assert not store.may_exist()


def entry(**changes):
    return json.dumps({"version": 1, "machine": MACHINE._asdict(), **FIELDS, **changes}).encode()


@pytest.mark.parametrize(
    "content",
    [b"", entry()[:40], b"\xff\xfe\x00", b"[]", b"[" * 9999, entry(version=2), entry(cure="pray"), entry(op=[1])],
    ids=range(8),
)
def test_a_damaged_entry_is_reported_and_the_rest_are_kept(content, capsys):
    store.remember(MACHINE, CURE)
    pathlib.Path(store.folder(), "bad.json").write_bytes(content)
    assert [each.cure for each in store.load()] == [CURE]
    assert "ignoring the remembered cure" in capsys.readouterr().err


def test_a_store_that_cannot_be_written_costs_only_the_memory_of_the_cure(capsys):
    os.makedirs(os.path.dirname(store.folder()))
    pathlib.Path(store.folder()).write_text("not a folder")
    assert not store.remember(MACHINE, CURE) and store.load() == []
    assert "holds for this run only" in capsys.readouterr().err
    store.clear()
    assert store.remember(MACHINE, CURE)


def test_parallel_runs_lose_no_entry(python):
    script = f"""
import sys
from torchport.verification.healing.store import Machine, Cure, remember
for number in range(20):
    for name in (sys.argv[1], "shared"):
        assert remember({MACHINE!r}, Cure(f"aten::{{name}}_{{number}}", "cpu"))
"""
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert [each.returncode for each in pool.map(lambda n: python("-c", script, f"op{n}"), range(8))] == [0] * 8
    assert len(store.load()) == 9 * 20


def test_without_a_store_a_plain_run_imports_nothing_more(python):
    script = """
import sys, types
from torchport import verification
from torchport.core.runtime import Runtime, Settings
verification.install(Runtime(Settings(), types.SimpleNamespace(type="mps"), "cuda"))
print(sorted({"platformdirs", "torch", "json"} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "[]\n"
