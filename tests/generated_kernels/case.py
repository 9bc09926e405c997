"""One kernel with its arguments, and running it with whichever `triton` is there."""

import base64
import importlib.util
import math
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import torch

# A short name -> Triton's name, and torch's dtype.
DTYPES = {
    "i1": ("int1", torch.bool),
    **{f"i{bits}": (f"int{bits}", getattr(torch, f"int{bits}")) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", getattr(torch, f"uint{bits}")) for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": (f"float{bits}", getattr(torch, f"float{bits}")) for bits in (16, 32, 64)},
    "bf16": ("bfloat16", torch.bfloat16),
    "e4m3": ("float8e4nv", torch.float8_e4m3fn),
    "e5m2": ("float8e5", torch.float8_e5m2),
}
UNWRITTEN = 77

# `put` stores a value of any dtype as an int64 (a float as its float32 bits), and a code for that dtype.
PRELUDE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def put(out, code, value, mask=None):
    tl.store(code, value.dtype.primitive_bitwidth + 100 * value.dtype.is_floating() + 200 * value.dtype.is_bf16()
             + 1000 * value.dtype.is_int_unsigned())
    if value.dtype.is_floating():
        tl.store(out, value.to(tl.float32).to(tl.int32, bitcast=True).to(tl.int64), mask=mask)
    else:
        tl.store(out, value.to(tl.int64), mask=mask)

@triton.jit
def put_all(out, code, value):
    if len(value.shape) == 0:
        put(out, code, value)
    else:
        put(out + tl.arange(0, value.numel), code, tl.reshape(value, [value.numel]))

@triton.jit
def plus(a, b):
    return a + b

@triton.jit
def last_nonzero(a, b):
    return tl.where(b != 0, b, a)

@triton.jit
def affine(a, b, c, d):
    return a * c, b * c + d

@triton.jit
def span(low, high, other_low, other_high):
    return tl.minimum(low, other_low), tl.maximum(high, other_high)

"""


def tl(dtype):
    return f"tl.{DTYPES[dtype][0]}"


def is_float(dtype):
    return DTYPES[dtype][1].is_floating_point


def packed(tensor, dtype):
    return {"dtype": dtype, "bytes": base64.b64encode(bytes(tensor.view(torch.uint8).tolist())).decode()}


def unpacked(buffer):
    data = bytearray(base64.b64decode(buffer["bytes"]))
    return torch.frombuffer(data, dtype=torch.uint8).clone().view(DTYPES[buffer["dtype"]][1])


def buffer(dtype, values):
    """A flat tensor, in the form that is stored."""
    if is_float(dtype):
        return packed(torch.tensor(values, dtype=torch.float64).to(DTYPES[dtype][1]), dtype)
    signed = [(int(value) + 2**63) % 2**64 - 2**63 for value in values]
    return packed(torch.tensor(signed).to(DTYPES[dtype][1]), dtype)


@dataclass
class Case:
    name: str
    body: list[str] = field(default_factory=list)
    grid: list[int] = field(default_factory=lambda: [1])
    arguments: dict = field(default_factory=dict)  # by parameter, which may have an annotation: a buffer or a number
    outputs: list[str] = field(default_factory=list)
    exact: bool = True  # otherwise its floats may differ by a few roundings
    defined: bool = True  # otherwise Triton promises no result

    def output(self, name, dtype, size):
        self.arguments[name] = buffer(dtype, [UNWRITTEN] * size)
        self.outputs.append(name)

    def typed_output(self, name, size):
        """The first two arguments for `put`."""
        self.output(name, "i64", size)
        self.output(f"{name}_code", "i32", 1)

    @property
    def kernel(self):
        body = textwrap.indent("\n".join(self.body), "    ")
        return f"@triton.jit\ndef kernel({', '.join(self.arguments)}):\n{body}\n"

    def load(self, folder):
        file = Path(folder, f"kernel_{self.name}.py")
        file.write_text(PRELUDE + self.kernel)
        spec = importlib.util.spec_from_file_location(file.stem, file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.kernel

    def run(self, kernel, device="cuda"):
        """The outputs, as buffers."""
        values = {
            name: unpacked(each).to(device) if isinstance(each, dict) else each for name, each in self.arguments.items()
        }
        # Without fused multiply-adds, a sum of products has one right answer.
        kernel[tuple(self.grid)](*values.values(), enable_fp_fusion=False)
        return {name: packed(values[name].cpu(), self.arguments[name]["dtype"]) for name in self.outputs}

    def difference(self, ours, theirs):
        """The first thing in which two runs' outputs differ, or ""."""
        for name in reversed(self.outputs):  # a dtype's code comes before its values
            got, wanted, dtype = unpacked(ours[name]), unpacked(theirs[name]), ours[name]["dtype"]
            if f"{name}_code" in theirs and (code := unpacked(theirs[f"{name}_code"]).item()) % 1000 > 100:
                got, wanted = (each.int().view(torch.float32) for each in (got, wanted))
                dtype = {108: "e5m2", 116: "fp16", 316: "bf16"}.get(code, "fp32")
            slack = 0 if self.exact or not is_float(dtype) else max(torch.finfo(DTYPES[dtype][1]).eps, 2e-5)
            if is_float(dtype):
                got, wanted = got.double(), wanted.double()
            for index, (a, b) in enumerate(zip(got.tolist(), wanted.tolist(), strict=True)):
                if a != b and not (a != a and b != b) and not math.isclose(a, b, rel_tol=slack, abs_tol=slack / 16):
                    return f"{name}[{index}] is {a}, and should be {b}"
        return ""
