"""Run compiled graphs, subclasses and very large calls under the default `verify`, on a device taken to be right.

    python tools/verify_healthy_programs.py --device cuda [NAME...]

Prints each program's coverage, and exits 1 if any has a finding or fails.
"""

import argparse
import sys
import time
import traceback

import torch
from torch import nn
from torch.nn import functional

import torchport

PROGRAMS = {}
HALF, BRAIN = torch.float16, torch.bfloat16


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def train(model, batch, dtype=None, steps=3, **options):
    compiled, optimizer = torch.compile(model, **options), torch.optim.AdamW(model.parameters(), 1e-3)
    for step in range(steps):
        inputs, labels = batch(step)
        with torch.autocast(inputs.device.type, dtype, enabled=dtype is not None):
            loss = functional.cross_entropy(compiled(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def language_model(dropout=0.0):
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout, "gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(50, 64), layer, nn.Linear(64, 50))


def tokens(step, growth=0):
    return (torch.randint(50, (8, 32 + step * growth)),) * 2


def images(step):
    return torch.randn(16, 3, 16, 16), torch.randint(10, (16,))


def vision_model():
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(784, 10))


PROGRAMS.update(
    transformer=lambda: train(language_model(), tokens),
    transformer_bf16=lambda: train(language_model(), tokens, BRAIN),
    transformer_dropout=lambda: train(language_model(0.1), tokens, HALF),
    transformer_dynamic=lambda: train(language_model().to(BRAIN), lambda step: tokens(step, 3), dynamic=True),
    transformer_replayed=lambda: train(language_model(), tokens, steps=5, mode="reduce-overhead"),
    vision=lambda: train(vision_model(), images),
    vision_fp16=lambda: train(vision_model(), images, HALF),
)


@program
def thresholds():
    def awkward(x, index):
        weights, experts = x.relu().softmax(1).topk(2)
        sums = x.new_zeros(4, x.shape[1]).index_add(0, index, x.abs())
        steps = (x / 0.1).floor(), (x * 3 > 1).float().mean(), (x * 0.1 + 1).argmax(1), x.relu().sort()[1]
        return (x + 100) - 100, (x * 300).square().mean(1).rsqrt(), x.cumsum(0), weights, experts, sums, *steps

    for dtype in (torch.float32, HALF, BRAIN):
        compiled = torch.compile(awkward, dynamic=False)
        for seed in range(6):
            torch.manual_seed(seed)
            compiled(torch.randn(512, 8, dtype=dtype), torch.randint(4, (512,)))


@program
def optimizer_step():
    model = vision_model()
    optimizer = torch.optim.AdamW(model.parameters(), torch.tensor(1e-3), capturable=True)
    step = torch.compile(optimizer.step)
    for number in range(3):
        inputs, labels = images(number)
        functional.cross_entropy(model(inputs), labels).backward()
        step()


@program
def flex():
    from torch.nn.attention.flex_attention import flex_attention

    query = torch.randn(1, 2, 128, 64, dtype=BRAIN, requires_grad=True)
    for function in (flex_attention, torch.compile(flex_attention)):
        function(query, query, query, score_mod=lambda score, b, h, q, k: score - (q - k).abs() * 0.1).sum().backward()


@program
def inside():
    @torch.library.custom_op("healthy::gate", mutates_args=())
    def gate(x: torch.Tensor) -> torch.Tensor:
        return x.sigmoid() * x

    x = torch.randn(24, 2, 16, dtype=HALF, requires_grad=True)
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 8, 24])).transpose(1, 2)
    functional.scaled_dot_product_attention(nested, nested, nested).values().sum().backward()
    torch.cond(x.sum() > 0, torch.tanh, torch.sin, (x,)).sum().backward()
    gate(x.detach())


@program
def large_attention():
    for dtype, causal in ((BRAIN, True), (torch.float32, True), (HALF, False)):
        query, key, value = torch.empty(3, 16, 32, 1024, 128, dtype=dtype).normal_()
        functional.scaled_dot_product_attention(query.requires_grad_(), key, value, is_causal=causal).backward(key)


@program
def large_attention_by_kernel():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query, key = torch.empty(2, 2, 32, 16384, 64, dtype=BRAIN).normal_()
    for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(kernel):
            functional.scaled_dot_product_attention(query, key, key, is_causal=True)


@program
def large_layers():
    layers = nn.Conv2d(16, 64, 3, padding=1), nn.BatchNorm2d(64), nn.GroupNorm(8, 64), nn.MaxPool2d(2)
    nn.Sequential(*layers)(torch.randn(96, 16, 128, 128, requires_grad=True)).mean().backward()


@program
def large_reductions():
    for dtype in (torch.float32, BRAIN):
        x = torch.empty(40000, 4096, dtype=dtype).normal_().requires_grad_()
        x.sum(), x.max(), x.norm(), x.var(0), x.argmax(1), x @ x[:4096]
        functional.layer_norm(x, (4096,)).log_softmax(1).backward(x)


@program
def overflowing_scaler():
    model, scaler = vision_model(), torch.amp.GradScaler(torch.get_default_device().type, growth_interval=20)
    optimizer, deadline = torch.optim.AdamW(model.parameters()), time.monotonic() + 30
    while time.monotonic() < deadline:
        inputs, labels = images(0)
        with torch.autocast(inputs.device.type, HALF):
            loss = functional.cross_entropy(model(inputs), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    (loss * 0 / 0).item()  # a NaN of the program's own has every op tried on extreme values


def run(name):
    torch.manual_seed(0)
    torch.compiler.reset()
    started, has_failed = time.monotonic(), False
    with torchport.verify(quiet=True) as verification:
        try:
            PROGRAMS[name]()
        except (Exception, KeyboardInterrupt):
            has_failed = True
            traceback.print_exc()
    coverage = verification.coverage
    graphs = [ratio for _, op, ratio in coverage["points"] if op == "torch.compile"]
    counts = {key: coverage[key] for key in ("calls", "checked", "checked_in_part", "windows")}
    print(f"{name}: {len(verification.findings)} findings in {time.monotonic() - started:.0f} s, {counts}")
    print(f"  error over allowance of each graph's check: {graphs}") if graphs else None
    for each in [*coverage["unchecked"], *coverage["blind_spots"]]:
        print(f"  not checked: {each}")
    for each in verification.findings:
        print("  FINDING", *(each[key] for key in ("op", "message", "expected", "actual", "allowance", "arguments")))
    sys.stdout.flush()
    return has_failed or bool(verification.findings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"there is no program {unknown.pop()!r}")
    torch.set_default_device(options.device)
    return int(sum(map(run, options.names or PROGRAMS)) > 0)


if __name__ == "__main__":
    sys.exit(main())
