"""In a folder, what only CUDA gets to is no finding, and any doubt keeps one."""

import pytest
from plain.lint.helpers import findings_in_folder

from torchport.lint.engine import lint

MOVE = "def move(x):\n    return x.cuda()\n"
PLACE = "def place(x, device='cuda'):\n    return x.to(device)\n"
MODEL = "class Model:\n    def __init__(self, device='cuda'):\n        self.device = device\n"
LOADER = "class Loader:\n    def wait(self):\n        x.cuda()\n"
KERNEL = "import triton\n"
MAIN = "if __name__ == '__main__':\n    start()\n"
DOUBLES = "import pytest\ndef test(device):\n    x.double().to(device)\n"
IF_CUDA = "def step():\n    if torch.cuda.is_available():\n        "
SKIPS = "for item in items:\n    if 'grad' in item.name and '[mps' in item.nodeid:\n        item.add_marker(skip)\n"
GRADIENTS = DOUBLES.replace("test(", "test_grad(")
HELPER = DOUBLES.replace("test(", "make(") + "def test_grad(device):\n    make(device)\n"
SKIPPED = "import pytest\n@pytest.mark.skipif(not torch.cuda.is_available(), reason='')\ndef test():\n    "

# The text of lib.py, which has one finding when read alone, and the other files.
OUT_OF_REACH = [
    (MOVE, {"a.py": f"from lib import move\n{IF_CUDA}move(x)"}),
    (MOVE, {"a.py": "import lib\ndef step(x):\n    if not x.is_cuda:\n        return x\n    return lib.move(x)"}),
    (MOVE, {"a.py": "def batch(xs):\n    return map(move, xs)", "b.py": f"{IF_CUDA}batch(xs)"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "b.py": "def move(): pass\nmove()\nprint('move it')"}),
    (LOADER, {"a.py": f"{IF_CUDA}Loader()\ndef f(a: Loader):\n    isinstance(a, Loader)", "b.py": "pool.wait()"}),
    (LOADER, {"a.py": f"loader = Loader()\n{IF_CUDA}loader.wait()"}),
    (PLACE, {"a.py": "place(x, where), lib.place(x, device=where, **rest)"}),
    (PLACE, {"a.py": f"place(x, where)\n{IF_CUDA}place(x)"}),
    (MODEL, {"a.py": "Model(where)\nclass Own(Model):\n    def __init__(self):\n        super().__init__(where)"}),
    ("device = torch.device('cuda')\n", {"a.py": f"from lib import device\n{IF_CUDA}x.to(device)"}),
    ("def f():\n    device = 'cuda'\n    if x.is_cuda:\n        y.to(device)\n", {}),
    ("def reset_cuda_memory():\n    torch.cuda.reset_peak_memory_stats()\n", {"__init__.py": "from .lib import *"}),
    (KERNEL, {"a.py": "try:\n    from lib import kernel\nexcept ImportError:\n    kernel = None"}),
    (KERNEL, {"a.py": f"{IF_CUDA}from . import lib"}),
    ("class A:\n    def __init__(self, device='cuda'):\n        super(A, self).__init__()\n", {"a.py": "A(where)"}),
    (MOVE + MAIN, {}),
    (f"{MAIN}    def move(x):\n        return x.cuda()", {}),
    (DOUBLES, {}),
    (DOUBLES, {"conftest.py": "MPS = MatrixProductState()"}),
    (GRADIENTS, {"conftest.py": SKIPS}),
    (HELPER, {"conftest.py": SKIPS}),
    (
        "@cases(grad_inputs=lambda dev: x.double().to(dev))\nclass A(TestCase):\n    def test(): 0",
        {"conftest.py": SKIPS},
    ),
]
IN_REACH = [
    (MOVE, {}),
    (f"{MAIN}    def move(x):\n        return x.cuda()\n    move(x)", {}),
    (DOUBLES, {"conftest.py": SKIPS}),
    (DOUBLES, {"conftest.py": "ON_MPS = True"}),
    (GRADIENTS, {"other/conftest.py": SKIPS}),
    (GRADIENTS, {"conftest.py": SKIPS.replace("'[mps' in", "'[mps' not in")}),
    (GRADIENTS, {"conftest.py": SKIPS.replace(":\n        item", " and quick:\n        item")}),
    (f"{HELPER}def test_values(device):\n    make(device)", {"conftest.py": SKIPS}),
    (MOVE + MAIN, {"a.py": "try:\n    from lib import move\nexcept ImportError:\n    move = None\nmove(x)"}),
    (MOVE + MAIN, {"a.py": "move(x)"}),
    (MOVE + MAIN, {"__init__.py": ""}),
    (f"{MOVE}{MAIN}globals()[name]()", {}),
    (DOUBLES, {"conftest.py": "DEVICES = ['cpu', 'mps']"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "b.py": "move(x)"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "b.py": "from lib import move as send"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "b.py": "getattr(lib, 'move')"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "b.py": "move(x"}),
    (MOVE, {"a.py": f"{IF_CUDA}move(x)", "__init__.py": "from .lib import move"}),
    (f"@register\n{MOVE}", {"a.py": f"{IF_CUDA}move(x)"}),
    (MOVE, {"test_a.py": f"{SKIPPED}move(x)"}),
    (MOVE, {"a.py": "def train():\n    assert torch.cuda.is_available()\n    move(x)"}),
    (MOVE, {"a.py": "def train():\n    try:\n        move(x)\n    except Exception:\n        log()"}),
    (MOVE, {"a.py": "def train():\n    move(x)\nif torch.cuda.is_available():\n    train()"}),
    (MOVE, {"a.py": "def start():\n    for i in range(torch.cuda.device_count()):\n        move(i)"}),
    (MOVE, {"a.py": "def f():\n    move(x), g()\ndef g():\n    f()"}),
    ("class Net(Module):\n    def forward(self):\n        x.cuda()\n", {"a.py": f"Net()\n{IF_CUDA}net.forward()"}),
    ("class Table:\n    zeros = x.cuda()\n", {"a.py": f"{IF_CUDA}Table()"}),
    ("class A:\n    if new:\n        def on_cuda(self):\n            x.cuda()\n    self.on_cuda()\n", {}),
    ("where: torch.device('cuda')\n", {}),
    (PLACE, {}),
    (PLACE, {"a.py": "place(x, where), place(*both)"}),
    (PLACE, {"a.py": "place(x, where), map(place, xs)"}),
    (MODEL, {"a.py": "Model(where)\nclass Own(Model): pass"}),
    ("device = 'cuda'\n", {"a.py": "import lib\nx.to(lib.device)"}),
    ("def wait_for_cuda():\n    torch.cuda.synchronize()\n", {"a.py": "wait_for_cuda()"}),
    (KERNEL, {"a.py": f"{IF_CUDA}import lib", "b.py": "def build():\n    import lib"}),
    (KERNEL, {"a.py": "try:\n    import lib\nexcept ImportError:\n    raise SystemExit"}),
]


@pytest.mark.parametrize(("text", "others"), OUT_OF_REACH)
def test_only_cuda_gets_there(text, others, tmp_path):
    assert findings_in_folder({"lib.py": text, **others}) == []
    (tmp_path / "lib.py").write_text(f"import torch\n{text}")
    assert len(lint([str(tmp_path / "lib.py")]).findings) == 1


@pytest.mark.parametrize(("text", "others"), IN_REACH)
def test_another_machine_may_get_there(text, others):
    assert [found.partition(":")[0] for found in findings_in_folder({"lib.py": text, **others})] == ["lib.py"]


def test_a_use_counts_in_a_file_that_is_parsed_for_another_name():
    files = {
        "a.py": MOVE,
        "b.py": "def batch(xs):\n    return move(xs)\nx.cuda()",
        "c.py": f"{IF_CUDA}batch(xs)\nmove(x)",
    }
    assert findings_in_folder(files) == ["a.py:TP001", "b.py:TP001"]


def test_the_rest_of_a_repository_may_call_a_function_of_a_script(tmp_path):
    for folder in (".git", "tools"):
        (tmp_path / folder).mkdir()
    (tmp_path / "tools" / "lib.py").write_text(MOVE + MAIN)
    assert [len(lint([str(folder)]).findings) for folder in (tmp_path, tmp_path / "tools")] == [0, 1]


@pytest.mark.parametrize(
    ("helper", "use"), [(MOVE, "test():\n    move(x)"), (f"@pytest.fixture\n{MOVE}", "test(move):\n    pass")]
)
def test_a_helper_of_skipped_tests(helper, use):
    files = {"conftest.py": helper, "test_a.py": SKIPPED.replace("test():\n    ", use)}
    assert findings_in_folder(files) == []
    assert findings_in_folder({**files, "test_b.py": f"import pytest\ndef {use}"}) == ["conftest.py:TP001"]


@pytest.mark.parametrize(
    ("files", "is_found"),
    [
        ({"tests/common.py": MOVE}, False),
        ({"tests/common.py": MOVE, "tests/test_a.py": "def test():\n    move(x)"}, True),
        ({"tests/conftest.py": MOVE.replace("move", "pytest_configure")}, True),
        ({"testing/common.py": MOVE}, True),
    ],
)
def test_a_helper_that_no_test_uses_is_left_out(files, is_found):
    assert bool(findings_in_folder(files)) == is_found
