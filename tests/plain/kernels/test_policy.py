"""Each sample marks with `# real` the lines that must see the real device."""

import textwrap

import pytest

from torchport.kernels.policy import kernel_questions

SAMPLES = {
    "import inside the branch": """
        def median(x):
            assert x.is_cuda
            if x.is_cuda:  # real
                from .triton_ops import median_cuda
                return median_cuda(x)
            return x.median()
        """,
    "through a helper": """
        def dtw_cuda(x):
            from .triton_ops import kernel
            kernel[(1,)](x)
        def dtw(x):
            if x.is_cuda:  # real
                return dtw_cuda(x)
            return slow(x)
        def main(x):
            if x.is_cuda:
                dtw(x)
        """,
    "early return, through an autograd function": """
        import triton as t
        @t.jit
        def kernel(x): ...
        class Fused(Function):
            def forward(ctx, x):
                if not x.is_cuda:
                    raise ValueError
                kernel[(1,)](x)
        def norm(x):
            if x.device.type != "cuda":  # real
                return plain(x)
            return Fused.apply(x)
        """,
    "flags": """
        from .triton_ops import kernel
        def can_fuse(*xs):
            return all(x.is_cuda for x in xs)  # real
        def f(x):
            fused = x.is_cuda  # real
            y = kernel(x) if HAS_TRITON and x.is_cuda else slow(x)  # real
            y = kernel(y) if can_fuse(x, y) else slow(y)
            return slow(y) if not fused else kernel(y)
        """,
    "a flag with another use": """
        from .triton_ops import kernel
        def f(x):
            fused = x.is_cuda
            return Loader(kernel(x) if fused else x, pin_memory=fused)
        """,
    "a flag that another module may import": """
        HAS_CUDA = torch.cuda.is_available()
        if HAS_CUDA:
            import cupy
        """,
    "a module's attribute, a method and a variable": """
        import cupy
        import library.triton_ops
        raw = cupy.RawKernel("", "raw")
        class Layer:
            def fused(self, x): return raw(x)
            def forward(self, x):
                x = self.fused(x) if x.is_cuda else x  # real
                x = library.triton_ops.kernel(x) if x.is_cuda else x  # real
                x = library.triton_ops.plain(x) if x.is_cuda else x
                return other.fused(x) if x.is_cuda else x
        """,
    "through a package, and by a string": """
        from library import fused  # a Triton kernel
        def backend(): return importlib.import_module("library.triton_ops")
        def f(x):
            if torch.cuda.is_available():  # real
                x = fused(x)
            else:
                x = slow(x)
            if x.is_cuda:  # real
                return backend().kernel(x)
            return slow(x)
        """,
    "a helper that allocates beside its tensor": """
        from .triton_ops import kernel
        def fused(x): kernel(x, torch.ones(1).cuda())
        def f(x):
            if x.is_cuda:  # real
                fused(x)
            else:
                slow(x)
        """,
    "names that only sound like kernels": """
        from torch._inductor import config
        from .no_triton_here import helper
        from .triton_ops import plain
        use_triton = torch.cuda.is_available()
        if torch.cuda.is_available():
            occupy_memory()
        if torch.cuda.is_available():
            config.triton.cudagraphs = True
        if torch.cuda.is_available():
            helper(plain())
        """,
    "branches that pick a device": """
        from .triton_ops import kernel
        def main(): kernel(torch.ones(1, device="cuda"))
        if torch.cuda.is_available():
            import cupy
            device = "cuda:0"
        if torch.cuda.is_available():
            model = Model(kernel).cuda()
        if torch.cuda.is_available():
            step, device = kernel, rank
        else:
            device = torch.device("cpu")
        if torch.cuda.is_available():
            step, dtype = kernel, torch.cuda.FloatTensor
        if torch.cuda.is_available():
            step, use_gpu = kernel, True
        device = "cuda" if use_gpu else "cpu"
        if torch.cuda.is_available():
            main()
        """,
    "imports that go in a circle": """
        from library.sample import library, triton
        if x.is_cuda:
            library.sample.library.run(triton)
        """,
    "a star import, an absent package and a layer": """
        from .triton_ops import *
        class Layer:
            def __init__(self): self.fused = median_cuda
            def forward(self, x):
                x = median_cuda(x) if x.is_cuda else x  # real
                x = plain(x) if x.is_cuda else x
                x = self.fused(x) if x.is_cuda else x  # real
                if x.is_cuda:  # real
                    from absent_package.ops.triton.norm import norm
                    return norm(x)
        """,
    "an output on CUDA, and a parameter named like a flag": """
        from .triton_ops import kernel
        def f(x):
            fused = x.is_cuda  # real
            if fused:
                kernel(x, out := torch.empty(1, device="cuda"))
            else:
                slow(x)
        def g(fused): print(fused)
        """,
    "a fallback after the branch": """
        from .triton_ops import kernel
        def returning(x):
            if x.is_cuda:  # real
                try:
                    return kernel(x)
                except RuntimeError:
                    warn()
            return slow(x)
        def assigning(x):
            result = None
            if x.is_cuda:  # real
                result = kernel(x)
            if result is None:
                result = slow(x)
            return result
        """,
    "a fallback that the branch overrides": """
        from .triton_ops import kernel
        def median_cuda(x): return slow(x)
        if torch.cuda.is_available():  # real
            from .triton_ops import median_cuda
        def f(x):
            chosen = slow
            if x.is_cuda:  # real
                chosen = kernel
            return chosen(x)
        def applied(x, y):
            x = y
            if x.is_cuda:
                x = kernel(x)
        def unset(x):
            chosen = None
            if x.is_cuda:
                chosen = kernel
        """,
    "an alternative that may do nothing": """
        from .triton_ops import kernel
        def handing_back(x):
            if x.is_cuda:
                return kernel(x)
            return x
        def asking_again(x):
            if x.is_cuda:
                kernel(x)
            elif not x.is_cuda:
                raise ValueError(x)
        def by_device(x):
            if x.is_cuda:
                kernel(x)
            elif x.is_cpu:
                slow(x)
            else:
                raise ValueError(x)
        def always_working(x):
            if x.is_cuda:  # real
                kernel(x)
            elif x.is_xpu:
                other(x)
            else:
                slow(x)
        """,
    "a kernel that would only be skipped": """
        from .triton_ops import kernel
        def in_place(x):
            if x.is_cuda:
                kernel[(1,)](x)
            return x
        def assigning(x):
            if x.is_cuda:
                x = kernel(x)
            return x
        def check(x):
            if not torch.cuda.is_available():
                print("no GPU")
                return
            kernel(x)
        if torch.cuda.is_available():
            from .triton_ops import median_cuda
        """,
    "no other path": """
        import triton
        def add(x):
            if not x.is_cuda:
                raise ValueError("needs CUDA")
            return triton.launch(x)
        """,
    "CuPy's raw kernels run, and its arrays do not": """
        import cupy
        def launch(x): cupy.RawKernel(SOURCE, "splat")((1,), (1,), [cupy.int32(1), x.data_ptr()])
        def splat(x):
            if x.is_cuda:
                launch(x)
            elif not x.is_cuda:
                raise NotImplementedError
            if x.is_cuda:
                launch(x)
            else:
                assert False
            if x.is_cuda:
                launch(x)
            elif x.device.type == "cpu":
                slow(x)
            if x.is_cuda:
                launch(x)
            if x.is_cuda:  # real
                x = cupy.asarray(x)
        """,
    "an unrelated branch": """
        import triton
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        """,
    "not Python": "if triton and x.is_cuda",
}


LIBRARY = {
    "__init__.py": "from .triton_ops import median_cuda as fused",
    "triton_ops.py": """
import triton
@triton.jit
def kernel(x): ...
def median_cuda(x): kernel[(1,)](x)
def plain(): ...
""",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_only_the_deciding_lines_see_the_real_device(name, tmp_path, monkeypatch):
    source = textwrap.dedent(SAMPLES[name])
    (tmp_path / "library").mkdir()
    for file, text in {**LIBRARY, "sample.py": source}.items():
        (tmp_path / "library" / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    marked = {number for number, line in enumerate(source.splitlines(), 1) if "# real" in line}
    assert kernel_questions(str(tmp_path / "library/sample.py")) == marked


def test_kernels_that_the_user_asked_for_keep_their_branch(tmp_path):
    (file := tmp_path / "sample.py").write_text("import triton\ny = triton.launch(x) if x.is_cuda else slow(x)")
    assert (kernel_questions(str(file)), kernel_questions(str(file), ["triton"])) == ({2}, set())


def test_providing_a_stand_in_does_not_ask_for_the_kernels_of_its_package(tmp_path):
    source = "from absent_package.ops.triton import norm\ny = norm(x) if x.is_cuda else slow(x)"
    (file := tmp_path / "sample.py").write_text(source)
    assert kernel_questions(str(file), ["absent_package"]) == {2}
