import json
import textwrap

import pytest
from plain.lint.helpers import fix_files, fix_program, fixed, why_not

ACCELERATOR, AVAILABLE = "torch.accelerator.current_accelerator()", "torch.accelerator.is_available()"
FIXES = [
    ("x.cuda()  # why", "x.to(_pick_device())  # why"),
    ("x.cuda(non_blocking=True)", "x.to(_pick_device(), non_blocking=True)"),
    ("x.cuda(rank).cuda()", "x.to(_pick_device(rank)).to(_pick_device())"),
    ("x.cuda(y.get_device())", "x.to(y.device)"),
    ("x.cuda('cuda:0')", "x.to(_pick_device(0))"),
    ("d = torch.device(f'cuda:{i}')", "d = _pick_device(int(i))"),
    ("device = 'cuda:0'", "device = str(_pick_device(0))"),
    ("build(device='cuda')", "build(device=_pick_device().type)"),
    (
        "device = 'cuda' if torch.cuda.is_available() else 'cpu'",
        f"device = {ACCELERATOR}.type if {AVAILABLE} else 'cpu'",
    ),
    ("if x.is_cuda: x = x.cpu()", 'if x.device.type not in ("cpu", "meta"): x = x.cpu()'),
    ("torch.cuda.LongTensor([1], )", "torch.tensor([1], dtype=torch.int64, device=_pick_device(), )"),
    ("torch.cuda.synchronize(device=d)", f"if {AVAILABLE}:\n    torch.accelerator.synchronize(d)"),
    ("a; torch.cuda.synchronize()", "a; torch.get_device_module(_pick_device()).synchronize()"),
    ("torch.load((p)  # why\n)", 'torch.load((p), map_location={"cuda:0": str(_pick_device(0))}  # why\n)'),
    (
        "torch.autocast('cuda', enabled=a or b)",
        f"torch.autocast(_pick_device().type, enabled=(a or b) and {AVAILABLE})",
    ),
    ("torch.cuda.amp.GradScaler()", f"torch.amp.GradScaler(_pick_device().type, enabled={AVAILABLE})"),
    ("dist.init_process_group('nccl')", "dist.init_process_group('nccl' if torch.cuda.device_count() else 'gloo')"),
    ("assert torch.cuda.is_available()", f"assert {AVAILABLE}"),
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
    ("x.cuda()  # noqa", ""),
    ("if torch.cuda.is_available():\n    x.cuda()", ""),
]


@pytest.mark.parametrize(("before", "after"), FIXES)
def test_fix(before, after):
    assert fixed(before) == after


@pytest.mark.parametrize(("text", "reason"), LEFT)
def test_what_cannot_be_fixed_safely_stays_and_says_why(text, reason):
    assert reason in why_not(text)


def test_a_widened_variable_still_means_cuda_where_it_places_nothing():
    before = """
        use_cuda = torch.cuda.is_available()
        device = torch.device("cuda" if use_cuda else "cpu")
        if use_cuda:
            print(torch.cuda.get_device_name())
        library.Model(use_cuda=use_cuda)"""
    after = f"""
        use_cuda = {AVAILABLE}
        device = torch.device({ACCELERATOR} if use_cuda else "cpu")
        if torch.cuda.is_available() and use_cuda:
            print(torch.cuda.get_device_name())
        library.Model(use_cuda=torch.cuda.is_available() and use_cuda)"""
    assert fixed(before) == textwrap.dedent(after).strip()


def test_guarded_placements_follow_the_choice_in_linked_files_only():
    guarded = "import torch\nif torch.cuda.is_available():\n    x = x.cuda()\n"
    files = {"app/__init__.py": "", "app/model.py": guarded, "other.py": guarded}
    after, _ = fix_files({**files, "app/train.py": "import torch\nfrom . import model\n" + CHOICE})
    assert after["app/model.py"].decode() == f"import torch\nif {AVAILABLE}:\n    x = x.to({ACCELERATOR})\n"
    assert after["other.py"].decode() == guarded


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


def test_a_cell_magic_stays_first():
    after, _ = fix_files({"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": "%%time\nx.cuda()"}]})})
    source = json.loads(after["a.ipynb"])["cells"][0]["source"]
    assert source.startswith("%%time\ndef _pick_device") and source.endswith("\nx.to(_pick_device())")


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
