"""Triton, and libraries that are made of its kernels."""

from torchport.catalog.record import Package

_TRITON = "torchport.kernels.triton"
_LANGUAGE, _PACKAGE = f"{_TRITON}.language", f"{_TRITON}.package"


def _names(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"{_PACKAGE}.{module}:{name}" for name in names.split())


_JIT = *_names("jit", "JITFunction KernelInterface"), *_names("helpers", "MockTensor TensorWrapper reinterpret")
_DECORATORS = f"{_PACKAGE}.jit:jit", f"{_PACKAGE}.helpers:constexpr_function"
_RUNTIME = *_JIT, f"{_PACKAGE}.autotuner", f"{_PACKAGE}.errors"
_COMPILER = f"{_PACKAGE}.errors", f"{_TRITON}.calls:CompiledKernel"
_NOT_NVIDIA = "torchport.integrations.linear_attention:avoid_assembly"

PACKAGES = (
    Package(
        imports=("triton",),
        pypi=("triton",),
        tried=("3.6", "3.8"),
        needs_cuda=True,
        stand_in={
            "triton": (*_RUNTIME, *_DECORATORS, *_names("helpers", "__version__ cdiv next_power_of_2 set_allocator")),
            "triton.backends": (),
            "triton.backends.compiler": (f"{_PACKAGE}.driver:GPUTarget",),
            "triton.compiler": _COMPILER,
            "triton.compiler.compiler": _COMPILER,
            "triton.compiler.errors": (f"{_PACKAGE}.errors",),
            "triton.errors": (f"{_PACKAGE}.errors",),
            "triton.language": (_LANGUAGE,),
            "triton.language.core": (_LANGUAGE,),
            "triton.language.extra": (f"{_LANGUAGE}.extra",),
            "triton.language.extra.cuda": (f"{_LANGUAGE}.cuda",),
            "triton.language.extra.cuda.libdevice": (f"{_LANGUAGE}.libdevice",),
            "triton.language.extra.libdevice": (f"{_LANGUAGE}.libdevice",),
            "triton.language.math": (f"{_LANGUAGE}.math",),
            "triton.language.random": (_LANGUAGE,),
            "triton.language.standard": (_LANGUAGE,),
            "triton.runtime": (*_RUNTIME, f"{_PACKAGE}.driver:driver"),
            "triton.runtime.autotuner": (f"{_PACKAGE}.autotuner", f"{_PACKAGE}.errors"),
            "triton.runtime.driver": _names("driver", "driver active default"),
            "triton.runtime.errors": (f"{_PACKAGE}.errors",),
            "triton.runtime.jit": (*_JIT, *_DECORATORS),
            "triton.testing": (f"{_PACKAGE}.testing", f"{_PACKAGE}.timing"),
            "triton.tools": (),
            "triton.tools.tensor_descriptor": (f"{_PACKAGE}.helpers:TensorDescriptor",),
        },
        other_names=f"{_PACKAGE}.absent:attribute",
        is_last_resort=True,
        patches={
            "triton": f"{_TRITON}.installed:run_kernels_here",
            "torch.library": f"{_TRITON}.custom_ops:keep_ops_whole",
        },
    ),
    Package(
        imports=("fla",),
        pypi=("fla-core", "flash-linear-attention"),
        tried=("0.6",),
        patches={"fla.utils": _NOT_NVIDIA, "fla.utils.hardware": _NOT_NVIDIA},
    ),
    # 0.8 asks for each back end's modules by name before it chooses one.
    Package(imports=("liger_kernel",), pypi=("liger-kernel",), tried=("0.8",), finds=("triton",)),
)
