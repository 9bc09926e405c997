"""Each sample marks with `# truth` the lines that must be told the real device."""

import textwrap

import pytest

from torchport.kernels.policy import kernel_questions

SAMPLES = {
    "import inside the branch": """
        def median(x):
            assert x.is_cuda
            if x.is_cuda:  # truth
                from .triton_ops import median_cuda
                return median_cuda(x)
            return x.median()
        """,
    "through a helper": """
        def dtw_cuda(x):
            from .triton_ops import kernel
            kernel[(1,)](x)
        def dtw(x):
            if x.is_cuda:  # truth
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
            if x.device.type != "cuda":  # truth
                return plain(x)
            return Fused.apply(x)
        """,
    "flags": """
        use_triton = torch.cuda.is_available()  # truth
        device = "cuda" if torch.cuda.is_available() else "cpu"
        def can_use_triton(*xs):
            return all(x.is_cuda for x in xs)  # truth
        y = fast(x) if HAS_TRITON and x.is_cuda else slow(x)  # truth
        """,
    "no other path": """
        import triton
        def add(x):
            if not x.is_cuda:
                raise ValueError("needs CUDA")
            return triton.launch(x)
        """,
    "an unrelated branch": """
        import triton
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        """,
    "not Python": "if triton and x.is_cuda",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_only_the_deciding_lines_get_the_truth(name):
    source = textwrap.dedent(SAMPLES[name])
    assert kernel_questions(source) == {n for n, line in enumerate(source.splitlines(), 1) if "# truth" in line}
