"""Kernels that compute: promotion, casts, NaN, integer division, reductions, scans and dots."""

import math

from generated_kernels.case import buffer, is_float, tl

FLOATS, SIGNED, UNSIGNED = ("fp16", "bf16", "fp32"), ("i8", "i16", "i32", "i64"), ("u8", "u16", "u32")
NUMBERS = FLOATS * 2 + SIGNED + UNSIGNED
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def small(rng, dtype, count, most=8):
    """Values whose sums are exact in any order."""
    low = 0 if dtype[0] == "u" else -most
    return [rng.randint(low, most) / (2 if is_float(dtype) else 1) for _ in range(count)]


def _wild(rng, dtype):
    if is_float(dtype):
        return rng.choice([math.nan, math.inf, -math.inf, 0.0, 1.0, 2.5, 6e4] + [rng.gauss(0, 9) for _ in range(30)])
    top = 2 ** (int(dtype[1:]) - 1)
    return rng.choice([0, 1, -1, top - 1, -top, rng.randrange(top)] + [rng.randint(-50, 50) for _ in range(8)])


def _integer(rng, depth):
    if depth == 0:
        return rng.choice(["i", "j"])
    a, b = _integer(rng, depth - 1), _integer(rng, rng.randrange(depth))
    kind = rng.choice([SIGNED, UNSIGNED])
    divisor = f"(({b} & 31) + 2).to({tl(rng.choice(kind))})" + (
        " * -1" if kind is SIGNED and rng.random() < 0.5 else ""
    )
    return rng.choice(
        [
            f"({a} {rng.choice('+-*&|^')} {b})",
            f"({a} {rng.choice('+-*&|^')} {rng.choice([rng.randint(0, 127), 'n'])})",
            f"({a}.to({tl(rng.choice(kind))}) {rng.choice(['//', '%'])} ({divisor}))",
            f"({a} {rng.choice(['//', '%', '>>', '<<'])} {rng.randint(1, 7)})",
            f"({rng.choice('-~')}{a})",
            f"tl.{rng.choice(['minimum', 'maximum'])}({a}, {b})",
            f"tl.where({_condition(rng, depth - 1)}, {a}, {b})",
            f"{a}.to({tl(rng.choice(SIGNED + UNSIGNED))})",
            f"tl.minimum(tl.maximum({_float(rng, depth - 1)}, -99.0), 99.0).to({tl(rng.choice(SIGNED))})",
        ]
    )


def _float(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y"])
    a, b = _float(rng, depth - 1), _float(rng, rng.randrange(depth))
    other = rng.choice([_integer(rng, depth - 1), "0.1", "3", "n", "scale"])
    return rng.choice(
        [
            f"({a} {rng.choice('+-*')} {b})",
            f"({a} {rng.choice('+-*')} {other})",
            f"({other} {rng.choice('+-*')} {a})",
            f"tl.{rng.choice(['minimum', 'maximum'])}({a}, {b}{rng.choice(['', ', tl.PropagateNan.ALL'])})",
            f"tl.where({_condition(rng, depth - 1)}, {a}, {rng.choice([b, other])})",
            f"{rng.choice([a, _integer(rng, depth - 1)])}.to({tl(rng.choice(FLOATS))})",
            f"{a}.to(tl.float32).to({tl(rng.choice(['e4m3', 'e5m2']))}).to(tl.float16)",
            rng.choice([f"(-{a})", f"tl.abs({a})", f"tl.floor({a}.to(tl.float32))", f"tl.ceil({a}.to(tl.float32))"]),
        ]
    )


def _condition(rng, depth):
    a, b = (rng.choice([_float, _integer])(rng, depth) for _ in range(2))
    return f"({a} {rng.choice(COMPARISONS)} {rng.choice([b, '2'])})"


def elementwise(rng, case):
    size, block = rng.randint(20, 100), rng.choice([8, 32, 128])
    case.grid = [-(-size // block)]
    case.arguments.update(size=size, n=rng.choice([2, 7, 1000, 2**20 + 1]), scale=rng.choice([0.1, -2.5, 1e-3]))
    case.body += [f"at = tl.program_id(0) * {block} + tl.arange(0, {block})"]
    for name, kinds in zip("xyij", (FLOATS, FLOATS, SIGNED, SIGNED + UNSIGNED), strict=True):
        dtype = rng.choice(kinds)
        case.arguments[f"{name}_in"] = buffer(dtype, [_wild(rng, dtype) for _ in range(size)])
        case.body += [f"{name} = tl.load({name}_in + at, mask=at < size, other=1)"]
    values = [_float(rng, 3), _integer(rng, 3), _condition(rng, 1)]
    if rng.random() < 0.3:  # a GPU only approximates these, so nothing may depend on their result
        case.exact, function = False, rng.choice(["exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sigmoid", "erf"])
        values += [f"tl.{function}({_float(rng, 1)}.to(tl.float32))", f"{_float(rng, 1)} / {_integer(rng, 1)}"]
    for index, value in enumerate(values):
        case.typed_output(f"out{index}", size)
        case.body += [f"put(out{index} + at, out{index}_code, {value}, at < size)"]


def _tile(rng, case, dtype, values):
    """Loads `x`, which has one to three dimensions and a ragged last one. Returns its shape."""
    shape = [rng.choice([2, 4, 8]) for _ in range(rng.randint(1, 3))]
    count, case.grid = math.prod(shape), [rng.randint(1, 4)]
    case.arguments.update(source=buffer(dtype, values(count * case.grid[0])), width=rng.randint(2, shape[-1] + 1))
    case.body += [
        f"at = tl.reshape(tl.arange(0, {count}), {shape})",
        f"x = tl.load(source + tl.program_id(0) * {count} + at, mask=at % {shape[-1]} < width, other=1)",
    ]
    return shape


def _put_each(case, values, size):
    for index, value in enumerate(values):
        case.typed_output(f"out{index}", size * case.grid[0])
        case.body += [f"put_all(out{index} + tl.program_id(0) * {size}, out{index}_code, {value})"]


def reduction(rng, case):
    dtype = rng.choice(NUMBERS)
    holes = [math.nan, math.inf, -math.inf] if is_float(dtype) and rng.random() < 0.3 else []

    def values(count):  # a sum of bfloat16 is exact up to 256
        return [rng.choice(holes) if holes and rng.random() < 0.1 else v for v in small(rng, dtype, count, 3)]

    shape, chosen = _tile(rng, case, dtype, values), []
    for _ in range(3):
        axis, keep = rng.randrange(-1, len(shape)), f"keep_dims={rng.random() < 0.3}"
        options = [f"tl.{name}(x, {rng.choice([axis, axis, None])}, {keep})" for name in ("sum", "max", "min")]
        options += [f"tl.sum(x > 0, {axis})", f"x - tl.max(x, {axis}, keep_dims=True)"]
        if not holes:
            options += [f"tl.{name}(x, {axis}, {keep})" for name in ("argmax", "argmin")]
            options += [f"tl.max(x, {axis}, return_indices=True)[{rng.randrange(2)}]"]
            options += [f"tl.reduce(x, {axis}, plus)", f"tl.reduce((x.to(tl.float32), at), {axis}, span)[0]"]
        chosen.append(rng.choice(options + ([] if is_float(dtype) else [f"tl.xor_sum(x, {axis})"])))
    _put_each(case, chosen, math.prod(shape))


def scan(rng, case):
    dtype = rng.choice(NUMBERS)
    shape, chosen = _tile(rng, case, dtype, lambda count: small(rng, dtype, count, 3)), []
    for _ in range(3):
        axis, reverse = rng.randrange(len(shape)), f"reverse={rng.random() < 0.4}"
        order = rng.sample(range(len(shape)), len(shape))
        options = [
            f"tl.cumsum(x, {axis}, {reverse})",
            f"tl.cumprod(x.to(tl.float32), {axis}, {reverse})",
            f"tl.associative_scan(x, {axis}, {rng.choice(['plus', 'last_nonzero'])}, {reverse})",
            f"tl.associative_scan((x.to(tl.int32), at), {axis}, affine, {reverse})[1]",
            f"tl.sort(x, descending={rng.random() < 0.5})",
            f"tl.flip(x, {axis})",
            f"tl.cumsum(tl.permute(x, {order}), {axis})",
            f"tl.gather(x, at * 3 % {shape[axis]}, {axis})",
            "tl.split(tl.reshape(tl.interleave(x, -x), [x.numel, 2]))[1]",
        ]
        chosen.append(rng.choice(options))
    _put_each(case, chosen, math.prod(shape))


def dot(rng, case):
    dtype = rng.choice([*FLOATS, *FLOATS, "i8", "e4m3", "e5m2"])
    m, n, k = rng.randint(2, 24), rng.randint(2, 24), rng.randint(2, 70)
    step, total = 32 if dtype in ("i8", "e4m3", "e5m2") else rng.choice([16, 32]), "i32" if dtype == "i8" else "fp32"
    a_strides, b_strides = rng.choice([(k, 1), (1, m)]), rng.choice([(n, 1), (1, k)])
    case.grid = [-(-m // 16), -(-n // 16)]
    case.arguments.update(a=buffer(dtype, small(rng, dtype, m * k)), b=buffer(dtype, small(rng, dtype, k * n)))
    case.arguments.update(zip(("m", "n", "k", "am", "ak", "bk", "bn"), (m, n, k, *a_strides, *b_strides), strict=True))
    case.output("out", "i32" if dtype == "i8" else rng.choice(FLOATS), m * n)
    right = rng.choice(
        [
            "tl.load(b + ks[:, None] * bk + columns[None, :] % n * bn, mask=ks[:, None] < k, other=0.0)",
            "tl.trans(tl.load(b + columns[:, None] % n * bn + ks[None, :] * bk, mask=ks[None, :] < k, other=0.0))",
        ]
    )
    case.body += [
        "rows, columns = tl.program_id(0) * 16 + tl.arange(0, 16), tl.program_id(1) * 16 + tl.arange(0, 16)",
        f"total = tl.full([16, 16], {rng.randint(0, 2)}, {tl(total)})",
        f"for start in range(0, {rng.choice(['k', 'k', 'tl.minimum(k, 32 * tl.program_id(0) + 9)'])}, {step}):",
        f"    ks = start + tl.arange(0, {step})",
        "    inside = (rows[:, None] < m) & (ks[None, :] < k)",
        "    x = tl.load(a + rows[:, None] * am + ks[None, :] * ak, mask=inside, other=0.0)",
        f"    y = {right}",
        "    " + rng.choice([f"total = tl.dot(x, y, total, out_dtype={tl(total)})", "total += tl.dot(x, y)"]),
        "tl.store(out + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))",
    ]
