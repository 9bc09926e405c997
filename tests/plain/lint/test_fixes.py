import json
import re
import textwrap
import types

import pytest
from plain.lint.helpers import fix_files, fix_program, fixed, why_not

from torchport.lint.fixing.declared_torch import DeclaredTorch

CUDA, MPS = "torch.cuda.is_available()", "torch.backends.mps.is_available()"
# Inside a function, where no `device` is at hand.
FIXES = [
    ("x.cuda()  # why", "x.to(_pick_device())  # why"),
    ("x.cuda(non_blocking=True)", "x.to(_pick_device(), non_blocking=True)"),
    ("x.cuda(rank).cuda()", "x.to(_pick_device(rank)).to(_pick_device())"),
    ("x.cuda(y.get_device())", "x.to(y.device)"),
    ("x.cuda('cuda:0')", "x.to(_pick_device(0))"),
    ("d = torch.device(f'cuda:{i}')", "d = _pick_device(int(i))"),
    ("device = 'cuda:0'", "device = str(_pick_device(0))"),
    ("build(device='cuda')", "build(device=_pick_device().type)"),
    (f"device = 'cuda' if {CUDA} else 'cpu'", f"device = 'cuda' if {CUDA} else 'mps' if {MPS} else 'cpu'"),
    (
        f"if {CUDA}:\n    return torch.device('cuda:0')\nreturn torch.device('cpu')",
        f"if {CUDA}:\n    return torch.device('cuda:0')\nreturn torch.device('mps' if {MPS} else 'cpu')",
    ),
    (
        f"a.cuda()\nif {CUDA}:\n    b.cuda()  # why\n    c = c.cuda()",
        "device = _pick_device()\na.to(device)\nb.to(device)  # why\nc = c.to(device)",
    ),
    ("if x.is_cuda: x = x.cpu()", 'if x.device.type not in ("cpu", "meta"): x = x.cpu()'),
    ("torch.cuda.LongTensor([1], )", "torch.tensor([1], dtype=torch.int64, device=_pick_device(), )"),
    (
        "torch.cuda.synchronize(d)  # why",
        f"if {CUDA}:\n    torch.cuda.synchronize(d)  # why\nelif {MPS}:\n    torch.mps.synchronize()",
    ),
    (
        "x.cuda()\nif d.type == 'cuda':\n    torch.cuda.synchronize()",
        "x.to(_pick_device())\nif d.type == 'cuda':\n    torch.cuda.synchronize()\n"
        "elif d.type == 'mps':\n    torch.mps.synchronize()",
    ),
    (
        "d = torch.accelerator.current_accelerator()\ntorch.cuda.synchronize()",
        "d = torch.accelerator.current_accelerator()\n"
        "if torch.accelerator.is_available():\n    torch.accelerator.synchronize()",
    ),
    ("a; torch.cuda.synchronize()", "a; torch.get_device_module(_pick_device()).synchronize()"),
    ("torch.cuda.set_device(0)", f"if {CUDA}:\n    torch.cuda.set_device(0)"),
    ("torch.cuda.manual_seed(n)", f"if {CUDA}:\n    torch.cuda.manual_seed(n)\nelse:\n    torch.manual_seed(n)"),
    (
        "torch.load((p)  # why\n).to(gpu)",
        'torch.load((p), map_location=dict.fromkeys(["cuda:0", "mps"], str(_pick_device()))  # why\n).to(gpu)',
    ),
    (
        "device = torch.device(o.dev())\ns = torch.load(p)\nnet.load_state_dict(s)\nf(s)",
        "device = torch.device(o.dev())\n"
        's = torch.load(p, map_location=dict.fromkeys(["cuda:0", "mps"], str(device)))\n'
        "net.load_state_dict(s)\nf(s)",
    ),
    ("y = x.double().to(device)[i].float()", "y = x.double().float().to(device)[i]"),
    ("table = torch.load(p)", 'table = torch.load(p, map_location="cpu")'),
    ("net.load_state_dict(torch.load(p))", 'net.load_state_dict(torch.load(p, map_location="cpu"))'),
    (
        "saved = torch.load(p)\nnet.load_state_dict(saved['net'])\nn = saved['epoch']",
        "saved = torch.load(p, map_location='cpu')\nnet.load_state_dict(saved['net'])\nn = saved['epoch']",
    ),
    (
        "torch.autocast('cuda', enabled=a or b)",
        "device = _pick_device()\ntorch.autocast(device.type, enabled=(a or b) and device.type != 'cpu')",
    ),
    (
        "torch.cuda.amp.GradScaler()",
        'device = _pick_device()\ntorch.amp.GradScaler(device.type, enabled=device.type != "cpu")',
    ),
    ("dist.init_process_group('nccl')", "dist.init_process_group('nccl' if torch.cuda.device_count() else 'gloo')"),
    ("assert torch.cuda.device_count() > 0", f"assert {CUDA} or {MPS}"),
    (f"if not {CUDA}:\n    return", f"if not ({CUDA} or {MPS}):\n    return"),
    (f"assert {CUDA}", f"assert {CUDA} or {MPS}"),
    (
        "def f(x, device: str = 'cuda'):\n    'Doc.'\n    # why\n    return x.to(device)",
        "def f(x, device: 'str | None' = None):\n    'Doc.'\n    if device is None:\n"
        "        device = _pick_device().type\n    # why\n    return x.to(device)",
    ),
    (
        f"T = torch.cuda.LongTensor if {CUDA} else torch.LongTensor\nT(x.size(0)), T([1]), T(o.size), x.type(T)",
        "device = _pick_device()\ntorch.empty(x.size(0), dtype=torch.int64, device=device), "
        "torch.tensor([1], dtype=torch.int64, device=device), "
        "torch.LongTensor(o.size).to(device), x.to(device, torch.int64)",
    ),
    (
        "x.cuda()\nTensor = torch.cuda.FloatTensor if args.cuda else torch.Tensor\nx.type(Tensor)",
        'device = _pick_device()\nx.to(device)\ntensor_device = device if args.cuda else "cpu"\n'
        "x.to(tensor_device, torch.float32)",
    ),
]
CHOICE = "device = 'cuda' if torch.cuda.is_available() else 'cpu'\n"
LEFT = [
    ("x.cuda(1)", "second GPU"),
    ("torch.load(p, lambda s, _: s.cuda())", "storage"),
    ("x.cuda(*where)", "arguments"),
    ("f'{x.cuda()}'", "f-string"),
    ("torch.device(  # why\n'cuda')", "comment"),
    ("torch.cuda.FloatTensor(x)", "a size, data or a tensor"),
    ("@torch.jit.script\ndef f(x):\n    return g(x)\ndef g(x):\n    return x.cuda()", "TorchScript"),
    ("class Batch:\n    def cuda(self): pass\nbatch.cuda()", "its own `cuda()`"),
    ("def f(device='cuda'):\n    assert device in ['cuda', 'cpu']", "expects the name"),
    ("torch.cuda.amp.autocast()\ntorch.cuda.amp.GradScaler(**options)", "change together"),
    ("assert torch.cuda.is_available()\ntorch.cuda.Event()", "still needs CUDA"),
    (CHOICE + "if torch.cuda.is_available():\n    x.cuda()\n    torch.cuda.Event()", "a.py:5 would then run"),
    (CHOICE + "if torch.cuda.is_available():\n    fast_cuda(x.cuda())", "may need it"),
    (CHOICE + "if have_cuda():\n    x.cuda()", "no portable form"),
    (CHOICE + "x.double().to(device)", "on mps would stop"),
    ("def f(x=torch.ones(1).cuda()): pass", "at import"),
    ("def f(device='cuda'):\n    return x if device is None else x.to(device)", "already means"),
    ("device = 'cuda'  #@param ['cuda', 'cpu']", "Colab"),
    ("T = torch.cuda.FloatTensor\nisinstance(x, T)", "in `isinstance(x, T)`"),
    ("torch.Tensor.cuda = lambda x: x\ntorch.ones(1).cuda()", "replaces `.cuda()`"),
    (CHOICE + "if device != 'cpu':\n    torch.cuda.Event()", "on mps would stop"),
    ("x.double().to(device).sum().float()", "no float64"),
    ("x.cuda()  # noqa", ""),
    ("if torch.cuda.is_available():\n    x.cuda()", ""),
]


@pytest.mark.parametrize(("before", "after"), FIXES)
def test_fix(before, after):
    before, after = (f"def main():\n{textwrap.indent(text, '    ')}" for text in (before, after))
    assert fixed(before, unsafe=True) == after


@pytest.mark.parametrize(("text", "reason"), LEFT)
def test_what_cannot_be_fixed_safely_stays_and_says_why(text, reason):
    assert reason in why_not(text, unsafe=True)


def test_a_widened_variable_still_means_cuda_where_it_places_nothing():
    before = f"""
        def main():
            use_cuda = wanted and {CUDA}
            device = torch.device("cuda" if use_cuda else "cpu")
            if use_cuda:
                print(torch.cuda.get_device_name())
            library.Model(use_cuda=use_cuda)"""
    after = f"""
        def main():
            use_cuda = wanted and ({CUDA} or {MPS})
            device = torch.device(_pick_device() if use_cuda else "cpu")
            if {CUDA} and use_cuda:
                print(torch.cuda.get_device_name())
            library.Model(use_cuda={CUDA} and use_cuda)"""
    assert fixed(before, unsafe=True) == textwrap.dedent(after).strip()


def test_a_script_gets_a_variable_in_place_of_its_tensor_types():
    before = f"""
        import numpy as np
        cuda = True if {CUDA} else False
        if cuda:
            net.cuda()
        Tensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor
        def noise(x):
            return Tensor(np.random.normal(0, 1, 3))
        valid = Tensor(n, 1).fill_(1.0), images.type(Tensor)"""
    after = f"""
        import numpy as np
        device = torch.device("cuda" if {CUDA} else "mps" if {MPS} else "cpu")
        net.to(device)
        def noise(x):
            return torch.tensor(np.random.normal(0, 1, 3), dtype=torch.float32, device=device)
        valid = torch.ones(n, 1, dtype=torch.float32, device=device), images.to(device, torch.float32)"""
    assert fix_program(before, unsafe=True) == "import torch\n" + textwrap.dedent(after)


def test_deleted_lines_that_were_a_paragraph_leave_no_gap():
    types = "F = torch.cuda.FloatTensor\nL = torch.cuda.LongTensor\n"
    assert fixed(f"x = 1\n\n{types}\ny = F([1.0]), L([1])").startswith("x = 1\n\ndevice =")
    assert fixed(f"x = 1\n{types}\ny = F([1.0]), L([1])").startswith("x = 1\n\ndevice =")


@pytest.mark.parametrize(("line", "cuda"), [("dev = torch.device({})", "'cuda:0'"), ("self.device = {}", "'cuda'")])
def test_a_choice_for_a_torch_before_mps_takes_a_line_for_each_device(line, cuda):
    lines = fixed(line.format(f"{cuda} if {CUDA} else 'cpu'"), unsafe=True, oldest="1.5").splitlines()
    assert lines[1::2] == ["    " + line.format(name) for name in (cuda, "'mps'", "'cpu'")]


def test_a_script_chooses_in_place_unless_cuda_must_start_later():
    assert fixed("device = 'cuda:0'") == f"device = 'cuda:0' if {CUDA} else 'mps' if {MPS} else 'cpu'"
    assert fixed("device = 'cuda'\nos.fork()") == "device = _pick_device().type\nos.fork()"


def test_a_reason_has_the_line_numbers_of_the_new_file():
    text = "import torch\nassert torch.cuda.is_available()\ndef f(x):\n    x.cuda()\ntorch.cuda.Event()\n"
    requirement, event = fix_files({"a.py": text})[1]
    assert event.place.line > 5 and f"a.py:{event.place.line} still needs CUDA" in requirement.message


def test_a_tensor_type_that_another_file_uses_stays():
    files = {"kinds.py": "import torch\nT = torch.cuda.FloatTensor\nT(1)\n", "a.py": "from kinds import *\nT(1)\n"}
    after, (finding,) = fix_files(files)
    assert after["kinds.py"].decode() == files["kinds.py"] and "a.py:2 may use `T`" in finding.message


@pytest.mark.parametrize("unit", ["  ", "\t"])
def test_added_lines_have_the_files_indentation(unit):
    text = fix_program(f"class A: pass\ndef f(x):\n{unit}torch.cuda.synchronize()\n{unit}return x.cuda()\n")
    margins = {re.match(r"\s*", line)[0] for line in text.splitlines()}
    assert margins == {"", unit, unit * 2}


DECLARATIONS = [
    ("requirements.txt", "numpy>=1.0\ntorchvision>=0.1\ntorch>=1.5,<2  # torch>=0.1", (1, 5)),
    ("requirements/base.txt", "torch==2.1.0+cu118\r\n", (2, 1)),
    ("requirements.txt", "torch<2.6", (0, 0)),
    ("requirements.txt", "torch\n1.0\npytorch-lightning>=1.0", None),
    ("requirements.txt", "torch~=1.9".encode("utf-16"), (1, 9)),
    ("setup.py", "setup(install_requires=['torch >= 1.12'])", (1, 12)),
    ("setup.cfg", "install_requires =\n    torch>1.7", (1, 7)),
    ("pyproject.toml", 'dependencies = ["torch (>=2.0,<2.5)"]', (2, 0)),
    ("pyproject.toml", 'torch = {version = "^1.13", source = "x"}', (1, 13)),
    ("pyproject.toml", '[tool.torchport.lint]\ntorch = "2.4"', (2, 4)),
    ("environment.yml", "  - pytorch-cuda=11.7\n  - pytorch::pytorch=1.11.0=py3.9_cuda11", (1, 11)),
]


@pytest.mark.parametrize(("name", "content", "oldest"), DECLARATIONS)
def test_the_oldest_declared_torch(tmp_path, name, content, oldest):
    for folder in (".git", "requirements", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert DeclaredTorch().oldest(str(tmp_path / "src")) == oldest


def test_fixed_code_runs_on_a_torch_without_mps():
    program = "x = x.cuda()\ntorch.cuda.synchronize()\ndef f():\n    return y.cuda(0)\ny = f()"
    cuda = types.SimpleNamespace(is_available=lambda: False)
    old_torch = types.SimpleNamespace(cuda=cuda, backends=object(), device=str)
    tensor = types.SimpleNamespace(to=lambda device: device)
    exec(
        fix_program(program, oldest="1.5").removeprefix("import torch"),
        names := dict(torch=old_torch, x=tensor, y=tensor),
    )
    assert (names["x"], names["y"]) == ("cpu", "cpu")
    assert fixed("torch.cuda.amp.GradScaler()", unsafe=True, oldest="2.0") == "torch.cuda.amp.GradScaler()"


@pytest.mark.parametrize(
    "text",
    [
        "def f(x):\n    return x.cuda()\n",
        '#!/usr/bin/env python\n"""Doc."""\nfrom __future__ import annotations\ndef f(x): return x.cuda()',
        "import torch as th\n_pick_device = 1\ndef f(x):\n    th.cuda.synchronize()\n    return x.cuda()\n",
        "from torch.cuda import synchronize\ndef f(x):\n    synchronize()\n    return x.cuda()\n",
        "import torch; y = torch.ones(1).cuda()\ndef f(x): return x.cuda()\n",
        "try:\n    import torch\nexcept ImportError:\n    torch = None\ndef f(x): return x.cuda()\n",
    ],
)
def test_the_names_that_a_fix_uses_are_defined(text):
    import torch

    after, findings = fix_files({"a.py": text})
    exec(after["a.py"], namespace := {})
    assert namespace["f"](torch.ones(1)).tolist() == [1] and not findings
    assert b"torchport" not in after["a.py"]


def fixed_cells(*sources):
    after, _ = fix_files({"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]})})
    return [cell["source"] for cell in json.loads(after["a.ipynb"])["cells"]]


def test_a_cell_magic_stays_first():
    (source,) = fixed_cells("%%time\nx.cuda()")
    assert source.startswith("%%time\ndef _pick_device") and source.endswith("\nx.to(_pick_device())")


@pytest.mark.parametrize("magic", ["%%timeit", "%%writefile train.py"])
def test_a_cell_that_runs_apart_neither_holds_nor_calls_the_helper(magic):
    code = "import torch\nx = torch.ones(1).cuda()"
    apart, plain = fixed_cells(f"{magic}\n{code}", code)
    assert "_pick_device" not in apart and ".cuda()" not in apart
    for cell in (apart.removeprefix(magic), plain):
        exec(cell, names := {})
        assert names["x"].tolist() == [1]


TRAINER = """
    import torch

    class Trainer:
        def __init__(self, model, with_cuda=True, rate=1):
            self.with_cuda = with_cuda
            self.model = model.cuda() if with_cuda else model

        def step(self, x):
            if self.with_cuda:
                x = x.cuda()
            return x

    class Fast(Trainer):
        def __init__(self, model, use_cuda=False):
            super().__init__(model, use_cuda, 2)
"""
MAIN = """
    from trainer import Fast, Trainer as T
    parser.add_argument("--no-cuda", action="store_true")
    args = parser.parse_args()
    T(model, False)
    T(model, with_cuda=n > 1)
    Fast(model, use_cuda=not args.no_cuda)
"""


def test_unsafe_turns_a_flag_into_a_device_through_callers_and_argparse():
    after, findings = fix_files({"trainer.py": TRAINER, "main.py": MAIN}, unsafe=True)
    trainer, main = after["trainer.py"].decode(), after["main.py"].decode()
    for line in ("model, device=None, rate=1)", "self.device = device", "x = x.to(self.device)", "(model, device, 2)"):
        assert line in trainer
    for line in (
        '"--device", default=None',
        'T(model, "cpu")',
        'device=None if n > 1 else "cpu"',
        "device=args.device)",
    ):
        assert line in main
    assert not findings


def test_flags_stay_without_unsafe():
    assert "with_cuda=True" in fix_program(TRAINER)


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("Trainer(**options)", "unpacked"),
        ("registry.add(Trainer)", "without being called"),
        ("options = {'with_cuda': True}", "a string names it"),
        ("trainer.with_cuda = False", "more than one place"),
        ("class Trainer: pass", "more than once"),
    ],
)
def test_unsafe_leaves_a_flag_whose_uses_it_cannot_follow(extra, reason):
    after, findings = fix_files({"trainer.py": TRAINER, "main.py": f"from trainer import *\n{extra}\n"}, unsafe=True)
    assert b"with_cuda=True" in after["trainer.py"] and reason in findings[0].message
