import ctypes

import pytest

from torchport.kernels.cuda_cpp import engine
from torchport.kernels.cuda_cpp.building.sources import mend_copies

HEADER = """
#define DEVICE __device__ inline
#define FIRST table[0]
namespace a { extern "C" {
__device__ __constant__ int table[2] = {VALUE, 0}, other;
} }
using a::table;
namespace library { int other(), plain(); }
alignas(16) int* __device__ pointer;
template <class T> __device__ T variable = VALUE;
__device__ int plain();
__device__ int plain() { return VALUE; }
__device__ int (*chosen)() = plain;
template <class T, int N = (2 > 1)> __device__ T same_name(T) { return VALUE; }
template <> __device__ char same_name(char) { return 0; }
DEVICE int by_macro() { return VALUE; }
__host__ __device__ inline int on_both_sides() { return FIRST; }
struct Reader {
  __device__ int operator()() const { return get(); }
  __device__ int get() const { return on_both_sides(); }
};
#define BOTH [[nodiscard]] __host__ __device__
template <class T> class Member {
  int made;
 public:
  const int* __device__ address() const { return &made; }
  __device__ explicit Member(int) : made{VALUE} {}
  BOTH operator int() const { return VALUE; }
  __device__ static int recursive(int n) { return n ? recursive(n - 1) : FIRST; }
  __device__ int apart();
};
template <class T> __device__ int Member<T>::apart() { return VALUE; }
BOTH inline int own_body() { return VALUE; }
#define ON_DEVICE [[nodiscard]] __device__
ON_DEVICE int after_attribute() { return 0; }
__device__ alignas(16) int aligned;
template <class T> C10_HOST_DEVICE T by_torch(T) { return VALUE; }
template <class Body> void launch(Body body) { body(); }
template <class T> __global__ void kernel(T* out) { launch([=] { *out += VALUE; }); }
extern "C" __attribute__((visibility("default"))) int ENTRY() {
  Member<int> member(0);
  int sum = *member.address() + int(member) + member.recursive(2) + member.apart() + own_body() + by_torch(0);
  kernel(&sum);
  return sum + variable<int> + chosen() + same_name(0) + by_macro() + Reader()();
}
"""


def edited(*texts, is_relocatable=False):
    results = engine.with_nvccs_linkage([engine.Outline(text) for text in texts], is_relocatable)
    return [result or text for result, text in zip(results, texts, strict=True)]


def test_each_file_has_its_own_device_variables_and_functions(builder):
    for entry, value in ("one", "1"), ("ten", "10"):
        (text,) = edited(HEADER.replace("VALUE", value).replace("ENTRY", entry))
        (builder.folder / f"{entry}.cpp").write_text(engine.definition_of_file_tag(entry) + text)
    words = ["-D__device__=", "-D__constant__=", "-D__host__=", "-D__global__=", "-DC10_HOST_DEVICE="]
    library = ctypes.CDLL(builder.compile("linkage", "-O0", *words, "one.cpp", "ten.cpp"))  # so nothing is inlined
    assert (library.one(), library.ten()) == (12, 120)


@pytest.mark.parametrize(
    "source",
    [
        "extern __device__ int x; __device__ int x = 1;",
        'extern "C" __device__ int f() { return 1; }',
        "extern __shared__ float memory[];",
        "static __constant__ int x; __device__ static int f() { return x; }",
        "#define LOCAL static\nLOCAL __device__ int x;",
        "__device__ int defined_elsewhere();",
        "namespace a::b { extern __device__ int x; } namespace a { namespace b { __device__ int x; } }",
        "int f(); __device__ int f() { return 1; }",
        "__host__ __device__ int f() { return 1; }",
        "__global__ void kernel() { __shared__ int x; auto f = [] __device__(int) {}; }",
        "struct A { __device__ A(); __host__ __device__ int f(); }; __host__ __device__ int A::f() { return 1; }",
        "template <class T> __global__ void k(T); template <class T> __global__ void k(T) {}",
        "template <class T> __global__ void k(T) {} template __global__ void k<int>(int);",
        "template <class T> __global__ void k(T) {}\n#define MAKE(T) template __global__ void k<T>(T);",
        "template <class T> struct A { __host__ __device__ A() {} }; extern template struct A<int>;",
        "struct A { friend __device__ int f(A); }; __device__ int f(A) { return 1; }",
        "__device__ struct A { int x; };",
    ],
)
def test_what_keeps_its_linkage(source):
    assert edited(source) == [source]


def test_relocatable_device_code_is_shared():
    assert edited(HEADER, is_relocatable=True) == [HEADER]


def test_static_after_a_declaration_without_it_is_dropped():
    header, source = (
        "template <bool a> int f(int n);",
        "template <bool> static int f(int n) {}\nstatic int f(char n) {}",
    )
    assert edited(header, source) == [header, source.replace("static", "", 1)]


def test_tags_go_if_the_compiler_refuses_one(tmp_path):
    (text,) = edited(source := "struct A { __device__ int f() { return 1; } };")
    (tmp_path / "a.cu").write_text(engine.definition_of_file_tag("a") + text)
    assert mend_copies(tmp_path, "a.cu:1:1: error: cannot add 'abi_tag' attribute in a redeclaration")
    assert (tmp_path / "a.cu").read_text() == engine.definition_of_file_tag("a") + source
