"""Types and arithmetic. An integer may be a constant, on the host or on the device, and each way must agree."""

import math
import operator
import random

import pytest
import torch

from torchport.core.runtime import Runtime
from torchport.kernels.triton.language import libdevice

NAN, INF = math.nan, math.inf


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATORS = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} // {}": quotient,
    "{} % {}": lambda a, b: a - quotient(a, b) * b,
    "{} ^ {}": operator.xor,
    "{} << ({} & 7)": lambda a, b: a << (b & 7),
    "{} >> ({} & 7)": lambda a, b: a >> (b & 7),
    "{} < {}": operator.lt,
    "{} >= {}": operator.ge,
    "tl.maximum({}, {})": max,
}


@pytest.mark.parametrize("name", ["int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_wherever_they_are_held(target, define, name):
    bits, rng = int(name.strip("uint")), random.Random(name)
    lowest = 0 if name[0] == "u" else -(2 ** (bits - 1))

    def wrapped(number, lowest=lowest, bits=bits):
        return (int(number) - lowest) % 2**bits + lowest

    lefts = [f"(tl.arange(0, 4).to(tl.{name}) * 3 + a)", f"(tl.load(table + tl.arange(0, 4)).to(tl.{name}) + a)"]
    rights = ["b", f"(tl.load(table + tl.arange(0, 4) * 0).to(tl.{name}) + b)"]
    forms = [(form, left, right) for form in OPERATORS for left in (*lefts, "a") for right in rights]
    lines = [
        f"tl.store(out + {4 * row} + tl.arange(0, 4), {form.format(*pair)})" for row, (form, *pair) in enumerate(forms)
    ]
    kernel = define(f"@jit\ndef kernel(table, out, a: tl.{name}, b: tl.{name}):\n    " + "\n    ".join(lines))
    edges = [lowest, lowest + 2**bits - 5, wrapped(-1), 7, wrapped(-20), wrapped(2 ** (bits - 1) - 4)]
    for a in edges:
        b, out = rng.choice([each for each in edges if each]), torch.zeros(len(forms), 4, dtype=torch.int64).cuda()
        kernel[1,](torch.tensor([0, 3, 6, 9], device="cuda"), out, a, b)
        for (form, left, right), got in zip(forms, out.tolist(), strict=True):
            wanted = [wrapped(OPERATORS[form](wrapped(a + 3 * at * (left != "a")), b)) for at in range(4)]
            assert got == [wrapped(each, -(2**63), 64) for each in wanted], (form, left, right, a, b)


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("x.to(tl.int32)", [0, 2**31 - 1, -(2**31), -2]),
        ("x.to(tl.uint32)", [0, 2**32 - 1, 0, 0]),
        ("x.to(tl.int64)", [-(2**63), 2**63 - 1, -30000001024, -2]),
        ("x.to(tl.int1)", [1, 1, 1, 1]),
        ("x.to(tl.int32, bitcast=True) >> 31", [0, 0, -1, -1]),
        ("tl.argmax(x, 0)", [1] * 4),
        ("(at < 2) + (at < 1)", [0, 1, 0, 0]),
        ("tl.cumsum(at, reverse=True)", [6, 6, 5, 3]),
        ("tl.flip(tl.cumprod(at + 1), 0)", [24, 6, 2, 1]),
        ("tl.xor_sum(at + 3, 0)", [4] * 4),
        ("tl.histogram(at // 2, 4, mask=at > 0)", [1, 2, 0, 0]),
        ("a, b = tl.split(tl.reshape(at, 2, 2)); tl.interleave(b, a)", [1, 0, 3, 2]),
        ("tl.cat(tl.topk(at, 2), tl.arange(4, 6))", [3, 2, 4, 5]),
        ("tl.ravel(tl.trans(tl.reshape(at, 2, 2)))", [0, 2, 1, 3]),
        ("tl.umulhi(at.to(tl.uint32), 0xFFFFFFFF)", [0, 0, 1, 2]),
        ("libdevice.mulhi(at - 2, 1 << 30)", [-1, -1, 0, 0]),
        ("tl.topk(tl.arange(120, 128).to(tl.int8), 4) + 9", [136, 135, 134, 133]),
        ("libdevice.popc(at - 1) * 100 + libdevice.clz(at)", [3232, 31, 130, 130]),
        ("i, j = tl.swizzle2d(at // 2, at % 2, 2, 2, 2); i * 2 + j", [0, 2, 1, 3]),
    ],
)
def test_integer_results(target, evaluate, lines, wanted):
    assert evaluate(lines, torch.tensor([NAN, INF, -3e10, -2.7]), result=torch.int64) == wanted


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("tl.minimum(x, y)", [1, 1, -3, NAN]),
        ("tl.minimum(x, y, tl.PropagateNan.ALL)", [NAN, NAN, -3, NAN]),
        ("tl.min(x, 0)", [-3] * 4),
        ("tl.max(x * float('nan'), 0)", [NAN] * 4),
        ("z = y + 2.0**-13; tl.fma(z, z, -(z * z))", [2.0**-26, NAN, 2.0**-26, NAN]),
        ("libdevice.cyl_bessel_i0(-y / 0) + libdevice.j1(y / 0)", [INF, NAN, INF, NAN]),
        ("y % 2", [1, NAN, 0.5, NAN]),
        ("libdevice.round(y)", [1, NAN, 3, NAN]),
        ("libdevice.ldexp(y, at)", [1, NAN, 10, NAN]),
        ("(y * 100.3).to(tl.bfloat16, fp_downcast_rounding='rtz')", [100, NAN, 250, NAN]),
        ("(y * 1000).to(tl.float8e4nv)", [448, NAN, 448, NAN]),
        ("(y.to(tl.float64) + 1e-12 - y) * 2.0**52", [4504, NAN, 4504, NAN]),
        ("tl.full([4], 0.1, tl.float16) + tl.full([4], 0.1, tl.bfloat16)", [0.2000732421875] * 4),
    ],
)
def test_floating_point_results(target, evaluate, lines, wanted):
    got = evaluate(lines, torch.tensor([NAN, 1, -3, NAN]), torch.tensor([1, NAN, 2.5, NAN]))
    assert repr(got) == repr(list(map(float, wanted)))


@pytest.mark.parametrize(("name", "dtype"), [("float8e4nv", torch.float8_e4m3fn), ("float8e5", torch.float8_e5m2)])
def test_float8_is_rounded_and_stored_as_torch_does(target, evaluate, name, dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert repr(evaluate("x", every)) == repr(every.float().tolist())
    finite = every.float().nan_to_num(0, 0, 0).sort().values
    values = torch.cat([finite, (finite + finite.roll(1)) / 2, finite * 0.97, finite * 0.93])
    got = evaluate(f"x.to(tl.{name}).to(tl.uint8, bitcast=True)", values, result=torch.uint8)
    assert got == values.to(dtype).view(torch.uint8).tolist()


def test_doubles_keep_their_precision(target, evaluate):
    x, y = torch.tensor([1 + 2.0**-40, 3], dtype=torch.float64), torch.tensor([1.0, 2.0])
    got = evaluate("tl.where(x > y, tl.sqrt(x) - y, 0.0) + tl.sum(x)", x, y, torch.float64)
    assert got == (x.sqrt() - y + x.sum()).tolist()


REFERENCES = {
    "cbrt": lambda x: math.copysign(abs(x) ** (1 / 3), x),
    "cospi": lambda x: math.cos(math.pi * x),
    "erfcinv(libdevice.erfc(x / 4))": lambda x: x / 4,
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "exp10": lambda x: 10**x,
    "fdim(x, 1.0)": lambda x: max(x - 1, 0),
    "logb": lambda x: math.frexp(x)[1] - 1,
    "normcdf": lambda x: math.erfc(-x / 2**0.5) / 2,
    "remainder(x, 1.0)": lambda x: math.remainder(x, 1),
    "rnorm3d(x, 1.0, 2.0)": lambda x: (x * x + 5) ** -0.5,
    "saturatef": lambda x: min(max(x, 0), 1),
    "sinpi": lambda x: math.sin(math.pi * x),
    "tgamma": math.gamma,
}


@pytest.mark.parametrize("call", REFERENCES)
def test_libdevice_functions_that_torch_lacks(target, evaluate, call):
    x = [-2.5, -0.75, 0.3, 1.5]
    assert call.partition("(")[0] in libdevice.__all__
    got = evaluate(f"libdevice.{call}" + "(x)" * ("(" not in call), torch.tensor(x))
    assert got == pytest.approx([REFERENCES[call](each) for each in x], rel=1e-5, abs=1e-6)


def test_a_long_product_of_bytes_is_exact(target, evaluate):
    x = torch.full((2048,), 127, dtype=torch.int8)
    lines = "tl.ravel(tl.dot(tl.reshape(x, 1, 2048), tl.reshape((x - (at == 0)).to(tl.int8), 2048, 1)))"
    assert evaluate(lines, x, result=torch.int32, size=1) == [127 * 127 * 2048 - 127]


def test_results_keep_their_side(target, define):
    kernel = define("@jit\ndef kernel(x):\n    tl.store(x + tl.arange(0, 2), tl.arange(0, 2) * 0.5)")
    for _ in range(3):
        x = torch.zeros(2, device="cuda")
        kernel[1,](x)
        assert x.is_cuda and (x + 1).is_cuda and x.tolist() == [0, 0.5]


def test_functions_for_scalars_may_branch(target, define):
    kernel = define("""
        @jit
        def larger_in_size(a, b):
            if tl.abs(a) > tl.abs(b):
                return a
            return b

        @jit
        def halved_if_even(a):
            return a // 2 if a % 2 == 0 else tl.program_id(0)

        @jit
        def kernel(x, out):
            at = tl.program_id(0) * 4 + tl.arange(0, 4)
            tl.store(out + at, tl.associative_scan(tl.load(x + at), 0, larger_in_size))
            tl.store(out + 8 + at, tl.map_elementwise(halved_if_even, at))
    """)
    out = torch.zeros(16, device="cuda")
    kernel[2,](torch.tensor([1.0, -3, 2, 4, -5, 1, 6, 0], device="cuda"), out)
    assert out.tolist() == [1, -3, -3, 4, -5, -5, 6, 6, 0, 0, 1, 0, 2, 1, 3, 1]


def test_a_product_of_scaled_four_bit_floats(target, evaluate):
    packed, right = torch.randint(0, 256, (64,), dtype=torch.uint8), torch.randint(-4, 4, (64,)).float()
    lines = "scales = tl.reshape(tl.arange(126, 130), 2, 2).to(tl.uint8); a = tl.reshape(x, 2, 32); "
    lines += "b = tl.reshape(y, 64, 1).to(tl.bfloat16); "
    one_way = evaluate(lines + "tl.ravel(tl.dot_scaled(a, scales, 'e2m1', b, None, 'bf16'))", packed, right, size=2)
    other = evaluate(lines + "tl.ravel(tl.dot_scaled(b.T, None, 'bf16', a.T, scales, 'e2m1'))", packed, right, size=2)
    codes = torch.stack([packed % 16, packed // 16], -1).long().view(4, 32)
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
    assert one_way == other == ((values * torch.tensor([[0.5], [1], [2], [4]])).view(2, 64) @ right).tolist()


def test_the_engine_adds_no_row_of_its_own(target, evaluate):
    def codes():
        return {row["code"] for row in Runtime.active.events.as_json()["substitutions"]}

    evaluate("x", torch.ones(2))
    before = codes()
    assert evaluate("tl.load(xs + x).to(tl.float8e5)", torch.tensor([1, 0], dtype=torch.int32)) == [0, 1]
    assert codes() == before and "mixed-sides" not in before


def test_a_bool_is_stored_through_a_byte(target, evaluate):
    assert evaluate("x", torch.tensor([0.5, 1, 256, -2]), result=torch.bool) == [False, True, False, True]
