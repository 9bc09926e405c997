import pytest

from torchport.kernels.cuda_cpp.building.build import Extension, digest_of_sources
from torchport.kernels.cuda_cpp.building.flags import Flags, as_a_shell_splits, link_flags, read_flags
from torchport.kernels.cuda_cpp.building.sources import Files, Unit


def test_only_macros_folders_and_headers_are_kept():
    given = ["-O3 -D A=1", "-Xptxas -O3", "'-DTEXT=\"a b\"'", "-UB", "-I", "x", "--include-path=y", "-isystem z"]
    given += ["-Xcompiler=-fPIC,-DC", "--pre-include first.h", "-D_GLIBCXX_USE_CXX11_ABI=0", "-arch=sm_90"]
    expected = Flags(["-DA=1", '-DTEXT="a b"', "-UB", "-DC"], ["x", "y", "z"], ["first.h"])
    assert read_flags(as_a_shell_splits(given)) == expected


@pytest.mark.parametrize(
    ("given", "is_relocatable", "is_hasty"),
    [
        ("-rdc=true -O3 -O0", True, True),
        ("--relocatable-device-code true -O0 -O2", True, False),
        ("-dc", True, False),
        ("-rdc=false -Xcompiler -O0", False, True),
    ],
)
def test_the_flags_that_change_how_a_file_is_compiled(given, is_relocatable, is_hasty):
    assert read_flags(given.split()) == Flags([], [], [], is_relocatable, is_hasty)


def test_nvccs_variables_count_as_flags(tmp_path, monkeypatch):
    (source := tmp_path / "a.cu").write_text("int size = SIZE;")
    plain, given = (digest_of_sources(Extension("a", [source], nvcc_flags=flags)) for flags in ([], ["-DSIZE=4"]))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-D SIZE=4")
    assert digest_of_sources(Extension("a", [source])) == given != plain


def test_nvidias_libraries_are_not_linked():
    given = ["-lcuda", "-l", "cublasLt", "-L", "/a", "-lcurl", "-ltorch_cuda", "own.a", "-fopenmp", "-Wl,-z,now"]
    assert link_flags(given) == ["-L/a", "-lcurl", "own.a"]


@pytest.fixture
def unit(tmp_path):
    def make(files, folder="project", include=(), is_hasty=False):
        for name, text in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        root = tmp_path / folder
        flags = Flags([], [str(root / each) for each in include], [], is_hasty=is_hasty)
        return Unit(root / next(iter(files)), flags, Files([], root))

    return make


def test_contents_follow_headers_and_not_the_folder(unit):
    files = {"a.cu": '#include "sub/b.h"', "sub/b.h": '#include "../c.h"\n#include "b.h"', "c.h": "1", "unused.h": "1"}
    first = unit(files).contents
    assert first == unit({**files, "unused.h": "2"}, "elsewhere").contents != unit({**files, "c.h": "2"}).contents


def test_a_copy_of_cub_is_passed_by_but_an_own_cuda_h_is_not(unit):
    files = {"a.cu": '#include <cub/cub.cuh>\n#include "cuda.h"', "third/cub/cub.cuh": "VENDORED", "cuda.h": "OWN"}
    made = unit(files, include=["third"])
    assert made.mentions("OWN") and not made.mentions("VENDORED")


def test_what_is_optimised(unit):
    loop = "void f() { for (;;); }"
    assert unit({"a.cpp": loop}).is_optimised and unit({"a.cu": loop}, is_hasty=True).is_optimised
    assert not unit({"a.cpp": "void f() {}"}).is_optimised and not unit({"a.cpp": loop}, is_hasty=True).is_optimised


def test_a_header_is_rewritten_with_the_file_that_includes_it(unit, tmp_path):
    header = '#define UNROLL _Pragma("unroll 4")\nint f();'
    unit({"a.cu": '#include "b.h"\n__constant__ int x;\nstatic int f() {}', "b.h": header}).write(tmp_path)
    (source,), (header,) = tmp_path.glob("*a.cu"), tmp_path.glob("*b.h")
    assert "__constant__ static int x;\n int f()" in source.read_text() and "_Pragma" not in header.read_text()


@pytest.mark.parametrize("parameters", ["", "T x, U y"])
def test_a_function_that_a_header_declares_keeps_its_parameters(unit, tmp_path, parameters):
    definition = f"T f({parameters}) {{ return __any(1); }}"
    source = f'#include "b.h"\n__device__ T g() {{ return __any(1); }} __device__ {definition}'
    unit({"a.cu": source, "b.h": f"__device__ T f({parameters});"}).write(tmp_path)
    written = next(tmp_path.glob("*a.cu")).read_text()
    assert definition in written and written.count("torchport_call(") == 1


@pytest.mark.parametrize(
    ("header", "precompiled"), [("torch/extension.h", True), ("THC/THC.h", True), ("c10/util/Half.h", False)]
)
def test_what_needs_the_precompiled_header(unit, header, precompiled):
    assert unit({"a.cu": '#include "b.h"', "b.h": f"#include <{header}>"}).uses_torch == precompiled
