"""Kernels that find their way: index arithmetic, strides, masks, trip counts and atomics."""

import math

from generated_kernels.case import buffer
from generated_kernels.values import COMPARISONS, NUMBERS, small


def _index(rng, depth, leaves):
    if depth == 0:
        return rng.choice(leaves)
    a, b = _index(rng, depth - 1, leaves), _index(rng, rng.randrange(depth), leaves)
    return rng.choice(
        [
            f"({a} {rng.choice('+-')} {b})",
            f"({a} * {rng.choice([-3, 0, 2, 16, 2**29, 'n', b])})",
            f"({a} * {rng.choice([-1, 4, 'n'])} + {b})",
            f"({a} {rng.choice(['//', '%'])} {rng.choice([2, 3, 4, 16, -3, 'n'])})",
            f"({a} {rng.choice(['>>', '<<', '&', '|', '^'])} {rng.randint(0, 5)})",
            f"({rng.randint(-9, 9)} - {a})",
            f"tl.{rng.choice(['minimum', 'maximum'])}({a}, {b})",
            f"tl.where({a} {rng.choice(COMPARISONS)} {b}, {a}, {rng.choice(leaves)})",
            f"{a}.to(tl.{rng.choice(['int8', 'int16', 'int64'])}).to(tl.{rng.choice(['int32', 'int64'])})",
        ]
    )


def index(rng, case):
    height, width = rng.choice([1, 2, 4]), rng.choice([2, 8])
    case.grid = [rng.randint(1, 4), rng.randint(1, 3)]
    case.arguments.update(n=rng.choice([2, 5, 16, 100]), table=buffer("i32", small(rng, "i32", 12)))
    case.body += [
        "p, q = tl.program_id(0), tl.program_id(1)",
        f"rows, columns = tl.arange(0, {height})[:, None], tl.arange({width}, {2 * width})[None, :]",
        "loaded = tl.load(table + p * 3 + q)",
        f"at = ((p * tl.num_programs(1) + q) * {height} + rows) * {width} + columns - {width}",
    ]
    leaves = ["p", "q", "rows", "columns", "loaded", "at"]
    for each in range(4):
        value = _index(rng, 3, leaves)
        value += f" {rng.choice(COMPARISONS)} {_index(rng, 1, leaves)}" if each == 3 else ""
        case.typed_output(f"out{each}", math.prod(case.grid) * height * width)
        case.body += [f"put(out{each} + at, out{each}_code, {value})"]


def _layout(rng, sizes, may_overlap):
    """Strides, the first element's offset, and the storage's size."""
    strides, step = [0] * len(sizes), rng.choice([1, 1, 2])
    for axis in rng.sample(range(len(sizes)), len(sizes)):
        strides[axis] = step * rng.choice([1, 1, 1, -1, 0 if may_overlap else 1])
        step = step * sizes[axis] + rng.choice([0, 0, 3])
    reaches = [stride * (size - 1) for stride, size in zip(strides, sizes, strict=True)]
    first = rng.randint(0, 3) - sum(min(reach, 0) for reach in reaches)
    return strides, first, first + sum(max(reach, 0) for reach in reaches) + 1


def memory(rng, case):
    rank = rng.randint(1, 3)
    axes, dtype = range(rank), rng.choice(NUMBERS)
    sizes, blocks = [rng.randint(2, (70, 14, 6)[rank - 1]) for _ in axes], [rng.choice([1, 2, 4, 8]) for _ in axes]
    (reads, read_from, held), (writes, write_from, room) = _layout(rng, sizes, True), _layout(rng, sizes, False)
    order = rng.sample(axes, rank)
    case.grid = [-(-sizes[axis] // blocks[axis]) + rng.choice([0, 0, 1]) for axis in order]
    case.arguments["source"] = buffer(dtype, [at % 120 for at in range(held)])
    case.arguments["table"] = buffer("i32", [rng.randrange(sizes[0]) for _ in range(sizes[0])])
    case.output("out", rng.choice([dtype, "fp32", "i32"]), room)
    for axis in axes:
        case.arguments.update({f"n{axis}": sizes[axis], f"r{axis}": reads[axis], f"w{axis}": writes[axis]})
        spread = ", ".join(":" if other == axis else "None" for other in axes)
        case.body += [
            f"start{axis} = tl.program_id({order.index(axis)}) * {blocks[axis]}",
            f"i{axis} = (start{axis} + tl.arange(0, {blocks[axis]}))[{spread}]",
        ]
    case.body += ["inside = " + " & ".join(f"(i{axis} < n{axis})" for axis in axes)]

    def mask():
        extra = [f"i0 >= i{rank - 1}", "i0 % 3 != 1", f"i0 + i{rank - 1} < n0", "start0 > 0", "(i0 < 2) | (i0 > 4)"]
        return rng.choice(["inside", f"inside & ({rng.choice(extra)})"])

    def listed(form):
        return "(" + "".join(form.format(axis, shift=rng.randint(-2, 2)) + ", " for axis in axes) + ")"

    if rng.random() < 0.3:
        tile = f"{listed('start{0} + {shift}')}, {tuple(blocks)}, {tuple(reversed(axes))}"
        case.body += [
            f"tile = tl.make_block_ptr(source + {read_from}, {listed('n{0}')}, {listed('r{0}')}, {tile})",
            f"x = tl.load(tl.advance(tile, {listed('{shift}')}), boundary_check={tuple(axes)}, padding_option='zero')",
        ]
    else:
        first = rng.choice(["i0", "i0", "(i0 + 3) % n0", "(n0 - 1 - i0)", "i0 // 2", "tl.load(table + i0 % n0)"])
        offsets = " + ".join([f"{first} * r0", *(f"i{axis} * r{axis}" for axis in axes[1:])])
        case.body += [f"x = tl.load(source + {read_from} + {offsets}, mask={mask()}, other={rng.randint(0, 9)})"]
    case.body += [f"to = out + {write_from} + " + " + ".join(f"i{axis} * w{axis}" for axis in axes)]
    if rng.random() < 0.4:  # what was loaded must outlast a store to its place
        case.body += ["old = tl.load(to, mask=inside, other=0)", "tl.debug_barrier()", "tl.store(to, x, mask=inside)"]
        case.body += ["tl.debug_barrier()", "x = old - 70"]
    case.body += [f"tl.store(to, x, mask={rng.choice([mask(), 'inside & (x > 3)'])})"]


def _statements(rng, depth, counters):
    """Lines that change the scalar `s`, the block `v` and the pointer `cursor`. The last stays inside its buffer."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        scalar, counter = rng.choice(["p", "loaded", "n", *counters]), f"k{depth}"
        if depth == 0 or rng.random() < 0.25:
            lines += [
                rng.choice(
                    [
                        f"s = (s * 3 + {scalar}) % 101",
                        f"v = v * 2 - {scalar}",
                        "v += tl.load(cursor + lanes)",
                        f"cursor = source + ({scalar} + s & 15)",
                        "s += tl.sum(v) & 7",
                        f"v = tl.where(lanes < {scalar}, v, s)",
                        f"v = v + 1 if {scalar} > 2 else v - s",
                    ]
                )
            ]
            continue
        inner = [f"    {line}" for line in _statements(rng, depth - 1, [*counters, counter])]
        plain = [[f"    {line}" for line in _statements(rng, depth - 1, counters)] for _ in range(2)]
        test = rng.choice([f"{scalar} % 2 == 0", f"s > {scalar}", "tl.max(v) > 4", f"p > 0 and {scalar} < 3"])
        bounds = rng.choice([scalar, f"{scalar}, 5", f"p, {scalar} + 4, 2", f"{scalar}, -1, -1", "0, 7, p + 1"])
        lines += rng.choice(
            [
                [f"for {counter} in range({bounds}):", *inner],
                [f"for {counter} in tl.range({bounds}):", *inner],
                [f"if {test}:", *plain[0]],
                [f"if {test}:", *plain[0], "else:", *plain[1]],
                [f"w{depth} = {scalar} + p * 0", f"while w{depth} > 0:", *plain[0], f"    w{depth} -= 2"],
            ]
        )
    return lines


def control(rng, case):
    case.grid = [programs := rng.randint(2, 7)]
    case.arguments.update(source=buffer("i32", small(rng, "i32", 20, 5)), n=rng.choice([0, 2, 3, 5]))
    case.output("out", "i32", programs * 5)
    case.body += ["p, lanes = tl.program_id(0), tl.arange(0, 4)", "loaded = tl.load(source + p)"]
    case.body += ["s = 0", "v = lanes + p", "cursor = source + p", *_statements(rng, 2, [])]
    case.body += ["tl.store(out + p * 5, s)", f"if {rng.choice(['s % 3 == 0', 'loaded < 0', 'p == n'])}:", "    return"]
    case.body += [*_statements(rng, 1, []), "tl.store(out + p * 5 + 1 + lanes, v + s)"]


def atomic(rng, case):
    block, case.grid = rng.choice([1, 4, 32]), [rng.randint(1, 5)]
    count, slots = block * case.grid[0], rng.randint(2, 9)
    case.arguments.update(slots=slots, size=rng.randint(count // 2 + 2, count + 2))
    case.arguments["table"] = buffer("i32", [rng.randrange(slots) for _ in range(count)])
    case.body += [f"lanes = tl.arange(0, {block})", f"at = tl.program_id(0) * {block} + lanes"]
    for each in range(2):
        operation = rng.choice(["add", "add", "max", "min", "and", "or", "xor", "xchg"])
        floats = {"add": ["fp32", "fp16"], "max": ["fp32"], "min": ["fp32"], "xchg": ["fp32"]}.get(operation, [])
        dtype, alone = rng.choice(["i32", "i64", "u32", *floats, *floats]), operation == "xchg" or rng.random() < 0.3
        case.arguments[f"values{each}"] = buffer(dtype, small(rng, dtype, count))
        case.arguments[f"out{each}"] = buffer(dtype, small(rng, dtype, max(count, slots)))
        case.outputs.append(f"out{each}")
        where = "at" if alone else rng.choice(["at % slots", "tl.load(table + at)", "lanes", "at * 0", "at // 2"])
        mask = rng.choice(["at < size", "at % 3 != 0", "at >= 0"])
        call = f"tl.atomic_{operation}(out{each} + {where}, tl.load(values{each} + at), mask={mask})"
        if alone:  # otherwise the old values depend on the order
            case.output(f"old{each}", dtype, count)
            call = f"tl.store(old{each} + at, {call}, mask={mask})"
        case.body += [call]
