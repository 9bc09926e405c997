"""A package has one helper, which each of its files can import however it is run."""

import pytest
from plain.lint.helpers import fix_files

MOVES = "import torch\n\n\ndef f(x):\n    return x.cuda()\n"
MAIN = "\n\nif __name__ == '__main__':\n    print(f(0))\n"
# Enough of torch to run the helper, and far quicker to import.
MOCK_TORCH = """
from types import SimpleNamespace as N
cuda, backends, device = N(is_available=lambda: False), N(mps=N(is_available=lambda: True)), str
"""
CALL = "import types; print({}.f(types.SimpleNamespace(to=str)))"
LAYOUTS = {
    "package": ({"p/__init__.py": "", "p/a.py": MOVES, "p/q/__init__.py": "", "p/q/b.py": MOVES}, "p.q.b"),
    "scripts": ({"a.py": "import nets\n" + MOVES, "b.py": "import nets\n" + MOVES, "nets.py": ""}, "b"),
    "no __init__": ({"a.py": "import nets.b\n" + MOVES, "nets/b.py": MOVES}, "nets.b"),
    "needless __init__": ({"__init__.py": "", "a.py": "import b\n" + MOVES + MAIN, "b.py": MOVES}, "a"),
    "name taken": ({"p/__init__.py": "", "p/_device.py": "", "p/a.py": "from . import _device\n" + MOVES}, "p.a"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_helper(layout, tmp_path, python):
    files, module = LAYOUTS[layout]
    after, findings = fix_files(files)
    assert not findings and sum(data.count(b"def _pick_device") for data in after.values()) == 1
    for name, data in {**after, "torch.py": MOCK_TORCH.encode()}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert python("-c", f"import {module}; {CALL.format(module)}").stdout == "mps\n"


def test_a_later_fix_imports_the_same_helper():
    after, _ = fix_files(LAYOUTS["package"][0])
    again, _ = fix_files({**after, "p/c.py": MOVES})
    assert set(again) == {*after, "p/c.py"} and b"from ._device import _pick_device\n" in again["p/c.py"]


def test_a_script_that_imports_none_of_the_project_can_still_be_run_in_any_way():
    files = {"a.py": MOVES + MAIN, "b.py": MOVES, "p/__init__.py": "", "p/test_c.py": MOVES + MAIN}
    assert list(fix_files(files)[0]) == list(files)


def test_a_files_own_helper_gains_its_parameter_when_a_call_needs_it():
    short = fix_files({"a.py": MOVES + MAIN})[0]["a.py"].decode()
    assert "def _pick_device():" in short
    more = "\n\ndef g(x):\n    return x.cuda(0)\n"
    assert fix_files({"a.py": short + more})[0] == fix_files({"a.py": MOVES + MAIN + more})[0]
    edited = short.replace("'mps' if", "'xpu' if")
    after = fix_files({"a.py": edited + more})[0]["a.py"].decode()
    assert "'xpu' if" in after and "x.to(_pick_device_(0))" in after


@pytest.mark.parametrize(
    ("start", "may_fork"),
    [("mp.spawn(f)", False), ("mp.spawn(f, start_method='fork')", True), ("mp.spawn(f)\nmp.Process(target=f)", True)],
)
def test_the_helper_allows_for_a_fork_only_where_one_may_come(start, may_fork):
    after = fix_files({"a.py": f"import torch.multiprocessing as mp\n{MOVES}{start}"})[0]["a.py"]
    assert (b"device_count()" in after) == may_fork


def test_the_shared_helper_does_not_tie_scripts_together():
    script = """
        import torch, nets
        def main():
            parser.add_argument("--no_cuda", action="store_true")
            args = parser.parse_args()
            net.to(torch.device("cpu" if args.no_cuda else "cuda"))
    """
    files = {"a.py": script, "b.py": script, "nets.py": ""}
    plain, _ = fix_files(files)
    assert "_device.py" in plain and not fix_files(plain, unsafe=True)[1]
