"""A guarded import gets the stand-in if the program needs it, and otherwise takes its own fallback."""

import importlib.metadata
import importlib.util
import sys
import textwrap

import pytest
import torch
from projects import project  # noqa: F401

import torchport
from torchport.core.errors import UsageError

FLAG = "try:\n import flash_attn\n HAVE = True\nexcept ModuleNotFoundError:\n HAVE = False\n"
NONE = "try:\n from flash_attn import flash_attn_func as fast\n HAVE = True\nexcept ImportError:\n fast = HAVE = None\n"
SPEC = "import importlib.util\nHAVE = importlib.util.find_spec('flash_attn') is not None\n"
NEEDS = {
    "an assertion": FLAG + "def f(): assert HAVE",
    "an unbound name": FLAG + "def f(mode):\n if mode == 'flash': return flash_attn.flash_attn_func()",
    "a call of None": NONE + "def f(): return fast()",
    "None kept in an attribute": NONE + "class A:\n def __init__(s): s.attend = fast\n def f(s): s.attend()",
    "an error under an option": FLAG + "def f(fused):\n if fused and not HAVE: raise ValueError",
    "an exit": FLAG + "import sys\nif not HAVE: sys.exit('no')",
    "an error after a return": NONE + "def f():\n if fast is not None: return fast()\n raise RuntimeError",
    "a partial fallback": FLAG + "def f(x):\n if not HAVE:\n  if x: raise ValueError('install Flash Attention')",
    "a helper": FLAG + "def available(): return HAVE\ndef f(): assert available()",
    "a flag in an attribute": FLAG + "class A:\n def __init__(s): s.ok = HAVE\n def f(s): assert s.ok",
    "a later import": FLAG + "if HAVE:\n from flash_attn import flash_attn_func\ndef f(): flash_attn_func()",
    "a stub": NONE.replace("fast = HAVE = None", "HAVE = False\n def fast(): raise OSError") + "def f(): fast()",
    "suppress": "from contextlib import suppress\nHAVE = False\nwith suppress(ImportError):\n import flash_attn\n"
    " HAVE = True\nassert HAVE",
    "find_spec": SPEC + "def f(): assert HAVE",
    "a module in between": NONE.replace("flash_attn import", "backend import") + "def f(): fast()",
    "a guard under a condition": "import os\nHAVE = False\nif os.sep:\n"
    + textwrap.indent(FLAG, " ")
    + "def f(fused):\n if fused: assert HAVE",
    "a flag from the version": FLAG.replace("True", "flash_attn.__version__ >= '2'") + "def f(): assert HAVE",
    "a second handler": FLAG.replace("except", "except OSError:\n HAVE = True\nexcept") + "def f(): assert HAVE",
    "None in a partial": NONE + "import functools\ndef f(): return functools.partial(fast, causal=True)",
    "an unused name that is lacking": FLAG + "def f(): assert HAVE\ndef g(): flash_attn.no_such_name()",
}
MANAGES = {
    "no use": FLAG,
    "a branch": FLAG + "def f(): return flash_attn.flash_attn_func() if HAVE else 1",
    "an early return": NONE + "def f():\n if fast is None: return 1\n return fast()",
    "a replacement": NONE.replace("fast = HAVE = None", "fast, HAVE = print, False") + "def f(): fast()",
    "a derived flag": NONE + "class A:\n def __init__(s, on): s.on = on and HAVE\n def f(s):\n  if s.on: fast()",
    "a derived mode": NONE + "MODE = 'flash' if HAVE else 'math'\ndef f():\n if MODE == 'flash': fast()",
    "a default": NONE + "def f(use=HAVE):\n if use: fast()",
    "a function for the fast path": NONE + "def g(): fast()\ndef h(): g()\ndef f(): return h() if HAVE else 1",
    "a class for the fast path": NONE + "class A:\n def forward(s): fast()\nLayer = A if HAVE else dict",
    "a use in a try": NONE + "def f():\n try: return fast()\n except Exception: return 1",
    "the fallback's own checks": NONE + "def f(x):\n if HAVE: return fast()\n assert x\n if x > 1: raise ValueError",
    "a second handler": FLAG.replace("except", "except OSError:\n raise\nexcept"),
    "callable": NONE + "def f():\n if callable(fast): fast()",
    "a parameter of the same name": NONE + "def f(fast): fast()",
    "find_spec": SPEC + "def f():\n if HAVE:\n  import flash_attn",
    "a guarded name that is lacking": NONE.replace("flash_attn_func", "no_such_name") + "def f(): assert HAVE",
    "a lacking name on the fast path": FLAG + "def f(): assert HAVE\nif HAVE: flash_attn.no_such_name()",
}


@pytest.fixture
def enable(monkeypatch):
    if importlib.util.find_spec("flash_attn") or importlib.util.find_spec("xformers"):
        pytest.skip("the real package is installed")

    def enable(remembered=(), **options):
        monkeypatch.setattr("torchport.standins.finder.remembered", lambda: remembered)
        torchport.enable("cpu", written_for="cuda", quiet=True, **options)

    yield enable
    torchport.disable()


def test_only_a_program_that_needs_the_package_gets_it(project, enable):  # noqa: F811
    enable()
    project.write({"backend": "from flash_attn import flash_attn_func"})
    supplied = {}
    for index, (name, source) in enumerate([*NEEDS.items(), *((f"not {k}", v) for k, v in MANAGES.items())]):
        project.write({f"sample{index}/__init__": source})
        supplied[name] = bool(importlib.import_module(f"sample{index}").HAVE)
    assert supplied == {name: name in NEEDS for name in supplied}
    assert "flash_attn" not in sys.modules


@pytest.mark.parametrize(
    ("user", "supplied"),
    [
        ("from .compat import HAVE\ndef f(): assert HAVE", True),
        ("from library import compat\ndef f(): compat.fast()", True),
        ("from .compat import *\ndef f(): fast()", True),
        ("from .compat import attend\ndef f(): attend()", True),
        ("from .compat import HAVE, fast\ndef f(): return fast() if HAVE else 1", False),
        ("from .other import HAVE\ndef f(): assert HAVE", False),
    ],
)
def test_the_need_may_be_in_another_module(project, enable, user, supplied):  # noqa: F811
    enable()
    compat = NONE + "def attend(): fast()\ndef choose(): return attend() if HAVE else 1"
    files = {"library/__init__": "", "library/compat": compat, "library/model": user}
    assert bool(project.run("from library.compat import HAVE", **files).HAVE) == supplied


def test_of_both_flash_attentions_the_second_is_chosen(project, enable):  # noqa: F811
    enable(remembered=("flash_attn_interface",))
    third = FLAG.replace("flash_attn", "flash_attn_interface").replace("HAVE", "THIRD")
    sample = project.run(third + FLAG + "assert THIRD or HAVE")
    assert (sample.THIRD, sample.HAVE) == (False, True)


PROBES = textwrap.dedent(
    """
    import importlib.metadata, importlib.util
    def found(name): return importlib.util.find_spec(name) is not None
    seen = [HAVE, found("flash_attn"), "flash_attn" in importlib.metadata.packages_distributions()]
    try:
        seen += [found("flash_attn.bert_padding"), importlib.metadata.version("Flash-Attn") == flash_attn.__version__]
    except ImportError:
        pass
    """
)


@pytest.mark.parametrize(
    ("options", "by_project", "by_library"),
    [
        ({}, [False] * 3, [False] * 3),
        ({"provide": ["flash-attn"]}, [True] * 5, [True] * 5),
        ({"remembered": ("flash_attn", "unknown")}, [True] * 5, [False] * 3),
    ],
)
def test_who_finds_a_stand_in(project, enable, options, by_project, by_library):  # noqa: F811
    enable(**options)
    project.install("library", {"library": FLAG + PROBES})
    sample = project.run(FLAG + PROBES + "import library")
    assert (sample.seen, sample.library.seen) == (by_project, by_library)
    torchport.disable()
    assert importlib.util.find_spec("flash_attn") is None
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("flash-attn")


@pytest.mark.parametrize("options", [{"provide": ["flash_attn"]}, {"remembered": ("flash_attn",)}])
@pytest.mark.parametrize("line", ["from flash_attn import no_such_name", "import flash_attn.no_such_module"])
def test_a_lacking_name_still_leads_to_the_fallback(project, enable, options, line):  # noqa: F811
    enable(**options)
    assert not project.run(FLAG.replace("import flash_attn", line)).HAVE


def test_a_remembered_stand_in_makes_no_program_worse(project, enable):  # noqa: F811
    enable(remembered=("flash_attn", "triton"))
    assert not project.run(SPEC + "if HAVE:\n from flash_attn.no_such_module import f").HAVE
    project.write({"kernels_of_mine": FLAG.replace("flash_attn", "triton")})
    real = importlib.machinery.PathFinder.find_spec("triton") is not None
    assert real == importlib.import_module("kernels_of_mine").HAVE


def test_a_package_without_a_stand_in_cannot_be_provided():
    with pytest.raises(UsageError, match=r"cannot provide 'vllm', because it has no stand-in. Use one of .*flash_attn"):
        torchport.enable("cpu", provide=["vllm"])


XFORMERS = {
    "xformers/__init__": "__version__ = '9.9'",
    "xformers/extra": "works = True",
    "xformers/ops/__init__": "def memory_efficient_attention(q, k, v): return 'its own'\nalso = 1",
    "xformers/ops/fmha/__init__": "import absent_kernels",
}
ATTEND = """
    import torch, xformers.ops
    x = torch.ones(1, 2, 1, 4, device="cuda")
    out = xformers.ops.memory_efficient_attention(x, x, x)
    """


@pytest.mark.parametrize("early", [False, True])
def test_an_installed_package_without_kernels_gets_the_stand_in_s(project, enable, early):  # noqa: F811
    project.install("xformers", XFORMERS)
    if early:
        importlib.import_module("xformers.ops")
    enable()
    sample = project.run(
        ATTEND + "import xformers.extra\n    from xformers.ops.fmha.attn_bias import BlockDiagonalMask"
    )
    assert torch.equal(sample.out, sample.x)
    assert (sample.xformers.__version__, sample.xformers.extra.works, sample.xformers.ops.also) == ("9.9", True, 1)
    torchport.disable()
    assert sample.xformers.ops.memory_efficient_attention(1, 2, 3) == "its own"


def test_a_fork_under_another_name_is_left_alone(project, enable):  # noqa: F811
    project.install("my-xformers", XFORMERS)
    enable()
    assert project.run(ATTEND).out == "its own"


def test_the_flags_reach_a_program_before_it_imports_torch(project, cli):  # noqa: F811
    files = {"flash_attn/__init__": "from .flash_attn_interface import flash_attn_func"}
    project.install("flash-attn", {**files, "flash_attn/flash_attn_interface": "import torch, flash_attn_2_cuda"})
    overlaid = "from flash_attn import flash_attn_func as f; print(f.__module__.split('.')[0])"
    program = f"""if True:
        import importlib.metadata, subprocess, sys
        print(importlib.metadata.version("xformers")[0])
        import torch
        print(torch.ones(1, device="cuda").device, flush=True)
        subprocess.run([sys.executable, "-c", {overlaid!r}])
    """
    flags = ["--device", "cpu", "--provide", "apex", "--provide=xformers", "--truthful", "__main__"]
    done = cli("run", *flags, "-c", program, env={"PYTHONPATH": str(project.site)})
    assert done.stdout.split() == ["0", "cpu", "torchport"], done.stderr
    done = cli("verify", "--truthful", "train.py", "-c", "")
    assert done.returncode == 2 and "expected a name as `import` takes it" in done.stderr
    done = cli("run", "-c", "", env={"TORCHPORT_PROVIDE": "apex,numpy"})
    assert done.returncode == 2 and "cannot provide 'numpy'" in done.stderr
