"""The rewriter's own promises. What rewritten code computes is tested by running it."""

from pathlib import Path

import pytest

from torchport.kernels.cuda_cpp import engine

PROGRAMS = sorted((Path(__file__).parent / "programs").iterdir())


def rewritten(source):
    return engine.rewrite(source, is_cuda=True).partition("#line 1\n")[2]


@pytest.mark.parametrize("file", PROGRAMS, ids=lambda file: file.name)
def test_lines_are_kept_however_the_file_was_saved(file):
    source = file.read_text()
    assert engine.join(engine.tokenize(source)) == source
    assert rewritten(source).count("\n") == source.count("\n")
    assert rewritten("\ufeff" + source.replace("\n", "\r\n")) == rewritten(source)


def test_loops_are_unrolled_only_where_the_compiler_chooses():
    source = "#pragma once\n  #pragma unroll\nf();\n# pragma unroll (N / 2) // why\ng();"
    assert [line.replace(" ", "") for line in rewritten(source).split("\n")] == [
        "#pragmaonce", "#", "f();", "#//why", "g();"
    ]  # fmt: skip


@pytest.mark.parametrize(
    "source",
    [
        '// k<<<1, 1>>>()\n/* __global__ void f() { */ auto s = "k<<<1, 1>>>(", r = R"x()" (int)y)x";',
        "long n = 1'000; char c = '\"';",
        "template <class T> ostream& operator<<<T>(ostream&, vector<vector<vector<T>>>);",
        "void f(int) const; int (*g)(int); function<int(float)> h; X operator++(int); auto n = sizeof(int) * m;",
        "auto f = [](int) __device__ {}; X operator--(int) HOST;",
        "template <int N = M> void f(int a = b, int c = d);",
        "#if (int)X\n#endif\n#include <ATen/cuda/CUDAContext.h>",
        "__global__ void declared(int);",
        'asm volatile("" ::: "memory"); __attribute__((__noinline__)) void f();',
        "while (a[i++] < x); do { f(); } while (0);",
        "void PARALLEL_FOR(int n) { f(); __syncthreads(); g(); } do { f(); __syncthreads(); g(); } while (0);",
        "#define FOR_LANE(i) if (lane == i)\n{ FOR_LANE(0) { f(); __syncthreads(); g(); } }",
        "for (int gap = lane; gap > 0; gap /= 2) v += __shfl_xor_sync(m, v, gap);",
        "for (int gap = 16; gap > 0; gap /= 2) v += __shfl_xor_sync(m, w, gap);",
        "for (int gap = 16; gap > 0; gap /= 2) v[gap] += __shfl_xor_sync(m, v[gap], gap);",
        "for (int gap = 16; gap > 1; gap /= 2) v += __shfl_xor_sync(m, v, gap);",
        "for (int d = 1; d < 32; d *= 2) { T n = __shfl_up_sync(m, v, d); if (v >= d) v += n; }",
        "for (int d = 1; d < 32; d *= 2) { T n = __shfl_up_sync(m, w, d); if (i >= d) v += n; }",
        "for (int d = 1; d < 32; d *= 2) { T n = __shfl_up_sync(m, v, d); if (n >= d) v += n; }",
        "for (int d = 1; d < i; d *= 2) { T n = __shfl_up_sync(m, v, d); if (i >= d) v += n; }",
        "__device__ T f(T); __device__ T f(T x) { return __any(x); }",
        "__device__ auto f(T x) -> decltype(x) { return __any(x); }",
        "__device__ T f(T x) { return __any(x); } auto pointer = &f;",
        "template <class T> __device__ T f(T x) { return __any(x); } template <> __device__ U f(U x) { return x; }",
    ],
)
def test_lookalikes_are_left_alone(source):
    assert rewritten(source).replace(" ::torchport_cuda::Saturated<int>() = lane", " lane") == source


@pytest.mark.parametrize(
    "loop",
    [
        "for (;;) BODY",
        "do BODY while (more());",
        "CUDA_1D_KERNEL_LOOP(i, n) BODY",
        "\n#define EACH(i) while (next(i))\nEACH(i) BODY",
    ],
)
def test_every_kind_of_loop_with_a_barrier_keeps_its_rounds_together(loop):
    source = "{ " + loop.replace("BODY", "{ write(); __syncthreads(); read(); }") + " }"
    assert "{ ::torchport_cuda::let_others_catch_up(); write();" in rewritten(source)


def test_reduction_and_scan_loops_become_one_call():
    scan = "for (int d = 1; d < 32; d <<= 1) { int n = __shfl_up_sync(~0u, v, d); if (threadIdx.x % 32 >= d) v += n; }"
    assert "shuffle_by_doubles" in rewritten(scan)
    assert "shuffle_by_halves<false>" in rewritten("for (int d = 16; d; d >>= 1) v += __shfl_down_sync(~0u, v, d);")


def test_a_reduction_through_a_volatile_pointer_stays_a_loop():
    loop = "volatile int* v = s; for (int d = 16; d; d >>= 1) v[t] += __shfl_down_sync(~0u, v[t], d);"
    assert "shuffle_by_halves" not in rewritten(loop)


def test_spaces_may_follow_the_backslash_of_a_macro():
    assert "Configuration(1, 2),   k(x)" in rewritten("#define GO k \\ \t\n <<<1, 2>>>(x)").replace("), ", "),  ")


def test_host_code_keeps_its_casts():
    assert engine.rewrite("int f(float x) { return (int)x; }") == "int f(float x) { return (int)x; }"


@pytest.mark.parametrize("source", ["__global__ void f() {", "k<<<1, 1", "<<<>>>", "} ) volatile", "#define", "#else"])
def test_broken_source_is_left_to_the_compiler(source):
    assert rewritten(source) == source


def test_libraries_that_are_not_covered_are_named_with_their_line(builder):
    source = "#include <cublas_v2.h>\nvoid f() { cublasHandle_t handle; }\n#include <cutlass/gemm/gemm.h>\n"
    with pytest.raises(RuntimeError, match="uses.cu") as error:
        builder.build("uses.cu", source)
    first, last = sorted(line for line in str(error.value).splitlines() if "error: " in line)
    assert first.startswith("uses.cu:2:") and last.startswith("uses.cu:3:")
    assert engine.explain(first) == "It uses cuBLAS, which torchport cannot run on a CPU."
    assert engine.explain(last) == "cutlass/gemm/gemm.h is part of CUTLASS, which needs an NVIDIA GPU."
    assert engine.explain("a.cu:1: error: expected ';'") is None
