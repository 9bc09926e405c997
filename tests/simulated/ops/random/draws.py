"""Draws of many sizes, layouts, dtypes, seeds and offsets, to be compared with an NVIDIA GPU's. Imports only torch.

    python draws.py record h200.json      # on the GPU: a few values of each small draw
    torchport run --rng cuda draws.py check h200.json

With a file that ends in .pt, every value is kept, and `--generated N` adds N cases, some of millions of elements.
"""

import argparse
import copy
import json
import math
import random
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

CUDA = {"device": "cuda"}
FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
LAYOUTS = ("plain", "permuted", "sliced", "shifted", "permuted and sliced")
SAMPLES = 12


def blank(shape, dtype=torch.float32, layout="plain"):
    if layout.startswith("permuted"):
        inner = blank((*shape[1:], shape[0]), dtype, "sliced" if "sliced" in layout else "plain")
        return inner.movedim(-1, 0)
    if layout == "sliced":
        return torch.ones(*shape[:-1], 2 * shape[-1] + 1, dtype=dtype, **CUDA)[..., 1::2]
    shift = 2 if layout == "shifted" else 0
    return torch.ones(math.prod(shape) + shift, dtype=dtype, **CUDA)[shift:].view(shape)


def ramp(*shape, dtype=torch.float32):
    """Values in (0, 1) that are the same on every device."""
    return ((torch.arange(math.prod(shape)) * 7919 % 1009 + 1) / 1024).view(shape).to(dtype).cuda()


FOR_FLOATS = {
    "uniform": lambda x: x.uniform_(),
    "uniform_range": lambda x: x.uniform_(-0.3, 1.7),
    "normal": lambda x: x.normal_(0.5, 2),
    "log_normal": lambda x: x.log_normal_(0.1, 0.4),
    "exponential": lambda x: x.exponential_(3),
    "cauchy": lambda x: x.cauchy_(0, 1).float().atan(),
    "randn_like": torch.randn_like,
    "rand_like": torch.rand_like,
    "normal_tensors": lambda x: torch.normal(x, x * 2),
    "normal_std": lambda x: torch.normal(1.0, x),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout_in_place": lambda x: F.dropout(x, 0.5, inplace=True),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.5, training=True),
    "bernoulli_of": lambda x: torch.bernoulli(x.copy_(ramp(*x.shape))),
    "rrelu": lambda x: F.rrelu(x.sub_(ramp(*x.shape) * 2).contiguous(), training=True),
}
FOR_ALL = {
    "random": lambda x: x.random_(),
    "random_to": lambda x: x.random_(2 if x.dtype == torch.bool else 100),
    "random_from": lambda x: x.random_(0, None),
    "bernoulli": lambda x: x.bernoulli_(0.3),
    "bernoulli_tensor": lambda x: x.bernoulli_(ramp(*x.shape)),
    "bernoulli_broadcast": lambda x: x.bernoulli_(ramp(x.size(-1))),
}


def attention(shape=(2, 3, 9, 8), keys=11, dtype=torch.float32, mask=None, key_heads=None, **options):
    query = ramp(*shape, dtype=dtype).requires_grad_()
    memory = ramp(*shape[:-3], key_heads or shape[-3], keys, shape[-1], dtype=dtype)
    if mask is not None:
        mask = ramp(shape[-2], keys) if mask == "bias" else ramp(shape[0], 1, 1, keys) > 0.3
    result = F.scaled_dot_product_attention(query, memory, memory.flip(-1), mask, 0.25, **options)
    return torch.cat([result.detach(), *torch.autograd.grad(result.square().sum(), query)])


def plain_attention(**options):
    with sdpa_kernel(SDPBackend.MATH):
        return attention(**options)


def checkpointed(reentrant):
    weights = ramp(64).requires_grad_()
    checkpoint(lambda x: F.dropout(x, 0.5) * torch.rand_like(x), weights, use_reentrant=reentrant).sum().backward()
    return weights.grad


def forked():
    with torch.random.fork_rng():
        torch.manual_seed(3)
        inside = torch.rand(5, **CUDA)
    return torch.cat([inside, torch.rand(5, **CUDA)])


def replayed():
    graph, generator, ones = torch.cuda.CUDAGraph(), torch.Generator("cuda").manual_seed(8), blank((16,))
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = F.dropout(ones, 0.5) + torch.rand(16, **CUDA) + torch.randn(16, generator=generator, **CUDA)
    return torch.cat(
        [graph.replay() or result.clone() for _ in range(3)] + [torch.rand(2, generator=generator, **CUDA)]
    )


def own_generators():
    first = torch.Generator("cuda").manual_seed(-5)
    drawn = [torch.rand(3, generator=first, **CUDA)]
    others = first.clone_state(), copy.deepcopy(first), torch.Generator("cuda").set_state(first.get_state())
    drawn += [torch.randn(2, generator=each, **CUDA) for each in (*others, first, torch.Generator("cuda"))]
    return torch.cat([*drawn, first.get_state().cuda()])


def in_inference_mode(work):
    with torch.inference_mode():
        return work()


def with_transformer_layer():
    with torch.device("cuda"):
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    return layer(ramp(3, 7, 16))


def after(draw):
    """Shows only how far a draw moves the stream."""
    return lambda: (draw(), torch.rand(4, **CUDA))[1]


def fixed_cases():
    cases = {}
    for index, (name, draw) in enumerate({**FOR_FLOATS, **FOR_ALL}.items()):
        for turn, dtype in enumerate(FLOATS + INTEGERS * (name in FOR_ALL)):
            layout = LAYOUTS[(index + turn) % len(LAYOUTS)]
            cases[f"{name} {dtype} {layout}"] = lambda d=draw, t=dtype, la=layout: d(blank((5, 6, 12), t, la))
    for low, high in ((-7, 2**28 - 8), (0, 2**28), (-(2**62), 2**62), (-(2**63), 2**63 - 1), (5, 2**62 + 2**61)):
        cases[f"randint {low} {high}"] = lambda low=low, high=high: torch.randint(low, high, (300,), **CUDA)
    for count in (0, 1, 2, 3, 7, 100, 30_000, 40_000):
        cases[f"randperm {count}"] = lambda count=count: torch.randperm(count, **CUDA)
    for dtype in FLOATS:
        for count in (1001, 1002, 1004, 600_002, 2_400_000):
            cases[f"dropout {dtype} {count}"] = lambda t=dtype, count=count: F.dropout(blank((count,), t), 0.5)
        cases[f"gamma {dtype}"] = lambda t=dtype: torch.distributions.Gamma(ramp(50, 9, dtype=t).t() * 3, 1.0).sample()
        cases[f"multinomial once {dtype}"] = lambda t=dtype: torch.multinomial(ramp(9, 70, dtype=t), 1)
    return cases | {
        "randperm ties": lambda: torch.cat([torch.randperm(6, **CUDA) for _ in range(60)]),
        "random all bits": lambda: blank((50,), torch.int64).random_(-(2**63), None),
        "random rounded bounds": lambda: blank((50,), torch.bfloat16).random_(-1030, 1023),
        "geometric": lambda: blank((200,), torch.int32).geometric_(0.2),
        "complex": lambda: torch.view_as_real(torch.rand(9, dtype=torch.complex64, **CUDA)),
        "complex double": lambda: torch.view_as_real(torch.randn(9, dtype=torch.complex128, **CUDA)),
        "scalar": lambda: torch.randn((), **CUDA),
        "empty": lambda: torch.rand(0, 3, **CUDA),
        "several rounds": lambda: torch.randn(2_300_000, **CUDA),
        "out": lambda: torch.normal(2.0, 3.0, (40,), out=blank((40,))),
        "multinomial": lambda: torch.multinomial(ramp(40), 7),
        "multinomial transposed": lambda: torch.multinomial(ramp(30, 5).t(), 4),
        "multinomial with replacement": lambda: torch.multinomial(ramp(3, 20) * (ramp(20) > 0.4), 200, True),
        "multinomial of many rows": lambda: torch.multinomial(ramp(66_000, 2), 2, True)[-600:],
        "feature dropout": lambda: F.dropout2d(blank((6, 7, 2, 2)), 0.4),
        "dropout in inference mode": lambda: in_inference_mode(lambda: F.dropout(blank((64,)), 0.5)),
        "double dropout in inference mode": lambda: in_inference_mode(lambda: F.dropout(blank((64,)).double(), 0.5)),
        "dropout under grad": lambda: torch.func.grad(lambda x: F.dropout(x, 0.5).sum())(ramp(64)),
        "dropout under vmap": lambda: torch.vmap(lambda x: F.dropout(x, 0.5), randomness="different")(ramp(4, 16)),
        "attention": attention,
        "attention causal": lambda: attention(keys=9, is_causal=True),
        "attention causal and wide": lambda: attention(is_causal=True, scale=0.5),
        "attention with bias": lambda: attention(mask="bias"),
        "attention with padding": lambda: attention(mask="padding"),
        "attention with odd heads": lambda: attention((2, 3, 9, 6)),
        "attention with shared heads": lambda: attention((2, 4, 9, 8), key_heads=2, enable_gqa=True),
        "attention in three dimensions": lambda: attention((3, 9, 8)),
        "attention in double": lambda: attention(dtype=torch.float64),
        "attention by the plain kernel": plain_attention,
        "attention by the plain kernel torch.float16": lambda: plain_attention(dtype=torch.float16),
        "transformer layer": with_transformer_layer,
        "checkpoint": lambda: checkpointed(False),
        "reentrant checkpoint": lambda: checkpointed(True),
        "fork_rng": forked,
        "graph replay": replayed,
        "own generators": own_generators,
        "after poisson": after(lambda: torch.poisson(ramp(9))),
        "beta": lambda: torch.distributions.Beta(ramp(90) * 3, ramp(90)).sample(),
        "dirichlet": lambda: torch.distributions.Dirichlet(ramp(7, 40).t() * 2).sample(),
        "dropout after attention": lambda: F.dropout(
            F.scaled_dot_product_attention(*[blank((2, 3, 8, 8))] * 3, None, 1e-9)
        ),
        "after binomial": after(lambda: torch.binomial(blank((9,)) * 5, ramp(9))),
    }


def generated_cases(count):
    chance, draws, cases = random.Random(1), {**FOR_FLOATS, **FOR_ALL}, {}
    for number in range(count):
        name, layout = chance.choice([*draws, "dropout", "dropout"]), chance.choice(LAYOUTS)
        dtype = chance.choice(FLOATS + INTEGERS * (name in FOR_ALL))
        limit = chance.choice([4, 20, 60, 200])
        shape = tuple(chance.randint(max(limit // 3, 1), limit) for _ in range(3))
        cases[f"{number} {name} {dtype} {layout} {shape}"] = lambda d=draws[name], a=(shape, dtype, layout): d(
            blank(*a)
        )
    if count:
        cases["randperm of millions"] = lambda: torch.randperm(3_000_000, **CUDA)
        cases["gamma of many"] = lambda: torch.distributions.Gamma(ramp(600_000) * 4, 1.0).sample()[::40]
        cases["bernoulli of millions"] = lambda: torch.bernoulli(ramp(5_000_001))
        cases["attention in blocks"] = lambda: attention((2, 6, 1500, 16), keys=1500, is_causal=True)
        cases["attention in blocks with padding"] = lambda: attention((2, 6, 1501, 16), keys=1303, mask="padding")
        cases["beyond 32 bits"] = lambda: torch.rand(540_000_003, **CUDA)[::1001]
        cases["beyond 32 bits in rows"] = lambda: torch.empty(33_001, 17_000, **CUDA)[:, :50].uniform_()
    return cases


def outcome(name, draw, is_whole):
    """The values, and the offset that the draw leaves. Each case has its own seed and offset."""
    chance = random.Random(name)
    torch.manual_seed(chance.getrandbits(chance.choice([8, 40, 64])))
    start = chance.choice([0, 4 * chance.getrandbits(12), 2**34 - 4, 4 * chance.getrandbits(58)])
    torch.cuda.init()
    torch.cuda.default_generators[0].set_offset(start)
    values = draw().detach().cpu().flatten()
    values = values.double() if values.is_floating_point() else values.long()
    offset = torch.cuda.default_generators[0].get_offset() - start
    if is_whole:
        return offset, values
    # Each sample of integers or of a mask sums up a whole stretch.
    if values.is_floating_point() and "dropout" not in name and "bernoulli" not in name:
        return offset, [float(f"{each[-1]:.7g}") for each in values.chunk(SAMPLES) if len(each)]
    values = (values * 4).round().long() if values.is_floating_point() else values
    weighted = values * (torch.arange(len(values)) % 251 + 1)
    return offset, [int(each.sum()) % 99991 for each in weighted.chunk(SAMPLES // 3)]


def difference(name, actual, expected):
    if actual[0] != expected[0]:
        return f"the offset moved by {actual[0]}, not {expected[0]}"
    one, other = (torch.as_tensor(each[1]) for each in (actual, expected))
    if one.shape != other.shape:
        return f"{len(one)} values, not {len(other)}"
    rounding = 2e-2 if "bfloat16" in name else 3e-3 if "float16" in name else 5e-5
    close = torch.isclose(one, other, rounding, rounding) if one.is_floating_point() else one == other
    if not close.all():
        return f"{int((~close).sum())} of {len(one)} differ: {one[~close][:3].tolist()}, {other[~close][:3].tolist()}"
    return None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file")
    parser.add_argument("--generated", type=int, default=0)
    options = parser.parse_args()
    cases, is_whole = fixed_cases() | generated_cases(options.generated), options.file.endswith(".pt")
    results, failures = {}, 0
    if options.action == "check":
        results = torch.load(options.file) if is_whole else json.loads(Path(options.file).read_text())
    for name, draw in cases.items():
        try:
            actual = outcome(name, draw, is_whole)
            problem = difference(
                name, actual, results.setdefault(name, actual) if options.action == "record" else results[name]
            )
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"[:300]
        if problem:
            failures += 1
            print(f"FAIL {name}: {problem}")
    if options.action == "record" and is_whole:
        torch.save(results, options.file)
    elif options.action == "record":
        lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
        Path(options.file).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{len(cases) - failures} of {len(cases)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
