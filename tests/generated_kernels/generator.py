"""A kernel for each seed, and the probes: single expressions on awkward values."""

import math
import random
from pathlib import Path

from generated_kernels import addresses, values
from generated_kernels.case import Case, buffer, is_float

FAMILIES = (
    values.elementwise,
    addresses.index,
    addresses.memory,
    addresses.control,
    values.reduction,
    values.scan,
    addresses.atomic,
    values.dot,
)
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.1, 7.0, -100.3, 448.0, 6e4, 1e-5, math.inf, -math.inf, math.nan)
_SCALARS = {"one": 1, "n": 5, "negative": -7, "big": 2**31, "huge": 2**63, "scale": 0.1, "flag": True}
_ANNOTATED = {"n64: tl.int64": 5, "half: tl.float16": 0.1, "double: tl.float64": 0.1}


def generated(seed):
    family = FAMILIES[seed % len(FAMILIES)]
    family(random.Random(seed), case := Case(f"{family.__name__}_{seed}"))
    return case


def _awkward(dtype):
    if is_float(dtype):
        return _FLOATS
    if dtype == "i1":
        return (0, 1) * 8
    top = 2 ** (int(dtype[1:]) - 1)
    return (0, 1, -1, 2, -2, 3, 5, -7, 7, 8, 31, 100, -100, top // 2 + 1, top - 1, -top)


def probes():
    lines = Path(__file__).with_name("probes.txt").read_text().splitlines()
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            head, _, code = line.partition(" : ")
            for pair in head.lstrip("?~ ").split(", "):
                yield _probe(f"probe_{number}_{pair.replace(' ', '_')}", (pair.split() * 2)[:2], code, head[0])


def _probe(name, dtypes, code, mark):
    case = Case(name, exact=mark != "~", defined=mark != "?")
    case.arguments.update(xs=buffer(dtypes[0], _awkward(dtypes[0])), ys=buffer(dtypes[1], _awkward(dtypes[1])))
    case.arguments.update({**_SCALARS, **_ANNOTATED})
    *statements, value = code.replace("\\n", "; ").split("; ")
    case.body += ["at = tl.arange(0, 256)", "x, y = tl.load(xs + at // 16), tl.load(ys + at % 16)", *statements]
    for index, each in enumerate(value.split(" ,, ")):
        case.typed_output(f"out{index}", 256)
        case.body += [f"put_all(out{index}, out{index}_code, {each})"]
    return case
