"""Who sees Triton, and what becomes of the parts that are not covered."""

import importlib
import sys
import threading

import pytest
import torch

import torchport
from torchport.core.errors import NotPortableError

pytestmark = pytest.mark.usefixtures("without_triton")
GUARD = "try:\n import triton\n HAVE = True\nexcept ImportError:\n HAVE = False\n"
PROBE = "from importlib.util import find_spec\ndef found(name): return bool(find_spec(name))\nFOUND = found('triton')\n"


def as_torch(source):
    exec(source, scope := {"__name__": "torch.some_module"})
    return scope


@pytest.mark.parametrize("provide", [[], ["triton"]])
def test_torch_never_sees_it_and_probes_only_on_request(program, project, provide):
    with torchport.enable("mps", written_for="cuda", quiet=True, provide=provide):
        program()
        worker = threading.Thread(target=exec, args=("import triton.language", {"__name__": "worker"}))
        worker.start()
        worker.join()
        assert "triton" not in sys.modules
        seen = as_torch(GUARD + PROBE)
        assert not seen["HAVE"] and not seen["FOUND"]
        project.write({"asker": PROBE + GUARD})
        asker = importlib.import_module("asker")
        assert asker.HAVE == asker.FOUND == bool(provide)


@pytest.mark.parametrize(
    ("use", "supplied"),
    [
        ("def f(x): return triton.cdiv(x, 2) if HAVE else x // 2", False),
        ("def fast(x): assert HAVE\ndef f(x):\n if HAVE: return fast(x)\n return x + x", False),
        ("def f(x):\n assert HAVE\n return triton.cdiv(x, 2)", True),
        ("if not HAVE: raise SystemExit('install triton')", True),
    ],
)
def test_a_guard_gets_it_only_if_the_program_has_no_fallback(on_mps, project, use, supplied):
    assert supplied == project.run(GUARD + use).HAVE


def test_a_module_that_holds_it_can_tell_releases_apart(on_mps, program):
    sample = program("""
        try:
            from triton.language.extra.libdevice import tanh
        except ModuleNotFoundError:
            tanh = None
        try:
            from triton.experimental import gluon
        except ImportError:
            gluon = None
        try:
            from triton.runtime import no_such_name
        except ImportError:
            no_such_name = None
        found = hasattr(tl, "gather"), hasattr(tl, "no_such_name"), getattr(triton, "no_such_name", None)
    """)
    assert sample.tanh and (sample.gluon, sample.no_such_name, sample.found) == (None, None, (True, False, None))


def test_what_is_not_covered_stops_only_when_it_is_used(on_mps, program):
    sample = program("""
        from triton.experimental import gluon
        from triton.ops.matmul_perf_model import estimate_matmul_time
        from triton.runtime.cache import FileCacheManager

        class Cache(FileCacheManager): ...

        @gluon.jit
        def low_level(x: gluon.language.tensor | None): ...
    """)
    for use in (lambda: sample.low_level[1,](), sample.estimate_matmul_time, sample.Cache):
        with pytest.raises(NotPortableError, match=r"triton\.\w+.* needs Triton's compiler.*test_visibility.py"):
            use()


INSTALLED = {
    "triton/__init__": "from . import backends, testing\nfrom .runtime import autotuner, driver, jit",
    "triton/backends": "from types import SimpleNamespace\nfrom a_back_end import Driver\n"
    "backends = {Driver.name: SimpleNamespace(driver=Driver)}",
    "triton/testing": "do_bench = do_bench_cudagraph = print",
    "triton/runtime/__init__": "",
    "triton/runtime/autotuner": "class Autotuner: ...",
    "triton/runtime/driver": "class Drivers:\n active = property(lambda self: 'its own')\ndriver = Drivers()",
    "triton/runtime/jit": """
        import inspect
        class KernelInterface:
            def __getitem__(self, grid): return lambda *args: self.run(*args, grid=grid)
        class JITFunction(KernelInterface):
            def __init__(self, fn): self.fn, self.src = fn, inspect.getsource(fn)
            def run(self, *args, grid): return "its own"
            def _unsafe_update_src(self, new_src): self.src = new_src
            arg_names = ()
    """,
}


@pytest.mark.parametrize(
    ("back_end", "device", "steps_aside"), [("nvidia", "mps", 0), ("metal", "mps", 1), ("metal", "cpu", 0)]
)
def test_an_installed_triton_launches_here_unless_it_has_a_back_end(project, back_end, device, steps_aside):
    project.install("triton", {**INSTALLED, "a_back_end": f"class Driver:\n name = {back_end!r}"})
    with torchport.enable(device, written_for="cuda", quiet=True):
        sample = project.run("""
            from triton.runtime.driver import driver
            from triton.runtime.jit import JITFunction
            from torchport.kernels.triton import language as tl
            def fill(x):
                tl.store(x, 3)
        """)
        x = torch.zeros(1, device="cuda")
        result = sample.JITFunction(sample.fill)[1,](x)
        assert (result == "its own", x.item()) == ((True, 0) if steps_aside else (False, 3))
        assert (sample.driver.active == "its own") == steps_aside
        assert as_torch("from sample import driver\nactive = driver.active")["active"] == "its own"


@pytest.fixture
def installed_triton(project, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: options)
    project.install("triton", {**INSTALLED, "a_back_end": "class Driver:\n name = 'nvidia'"})
    with torchport.enable("mps", written_for="cuda", quiet=True):
        yield


def test_an_installed_triton_runs_an_edited_helper(project, installed_triton):
    sample = project.run("""
        from triton.runtime.jit import JITFunction
        from torchport.kernels.triton import language as tl
        def three():
            return 3
        def fill(kernel):
            tl.store(kernel, three())
        three, fill = JITFunction(three), JITFunction(fill)
        three._unsafe_update_src(three.src.replace("3", "4"))
    """)
    sample.fill[1,](kernel=(x := torch.zeros(1, device="cuda")))
    assert x.item() == 4


def test_fullgraph_stays_while_only_torch_has_imported_an_installed_triton(project, installed_triton):
    as_torch("import triton")
    assert torch.compile(print, fullgraph=True) == {"fullgraph": True}
    project.run("import triton")
    assert torch.compile(print, fullgraph=True) == {"fullgraph": False}


def test_a_library_of_triton_kernels_finds_it_but_its_users_guard_does_not(on_mps, project):
    project.install("liger-kernel", {"liger_kernel/__init__": PROBE, "liger_kernel/ops": "import triton"})
    sample = project.run("from liger_kernel import FOUND\n" + GUARD.replace("triton", "liger_kernel.ops"))
    assert sample.FOUND and not sample.HAVE
