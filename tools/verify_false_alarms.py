"""Train four models in four precisions under `verify(all=True)`, on a device that is taken to be right.

    python tools/verify_false_alarms.py --device cuda [--jobs 16] [--steps 3] [--json FILE]

Needs transformers and torchvision. Exits 1 on a finding, or if under 99% of a run's op calls could be checked.
"""

import argparse
import json
import multiprocessing
import sys
import time

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


def gpt2(torch, device):
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def loss():
        tokens = torch.randint(50257, (2, 64)).to(device, non_blocking=True)
        return model(tokens, labels=tokens).loss

    return model, loss, lambda: torch.optim.AdamW(model.parameters(), lr=3e-4)


def _classifier(torch, device, model, batch):
    def loss():
        images, labels = torch.randn(batch, 3, 224, 224, device=device), torch.randint(1000, (batch,), device=device)
        return torch.nn.functional.cross_entropy(model(images), labels)

    return loss


def resnet18(torch, device):
    import torchvision

    model = torchvision.models.resnet18()
    optimizer = lambda: torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)  # noqa: E731
    return model, _classifier(torch, device, model, 4), optimizer


def vit(torch, device):
    import torchvision

    model = torchvision.models.VisionTransformer(224, 16, num_layers=12, num_heads=6, hidden_dim=384, mlp_dim=1536)
    torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # it starts at zero, and so would every gradient
    return model, _classifier(torch, device, model, 2), lambda: torch.optim.AdamW(model.parameters(), fused=True)


def lstm(torch, device):
    nn = torch.nn
    model = nn.ModuleList([nn.Embedding(5000, 256), nn.LSTM(256, 512, 2, batch_first=True), nn.Linear(512, 5000)])

    def loss():
        tokens = torch.randint(5000, (16, 65), device=device)
        hidden = nn.functional.dropout(model[1](model[0](tokens[:, :-1]))[0], 0.2)
        return nn.functional.cross_entropy(model[2](hidden).flatten(0, 1), tokens[:, 1:].flatten())

    return model, loss, lambda: torch.optim.Adam(model.parameters(), lr=2e-3)


def train(job):
    build, precision, options = job
    import torch

    import torchport

    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    model, loss_of_batch, make_optimizer = build(torch, options.device)
    model.to(options.device).train()
    optimizer, scaler = make_optimizer(), torch.amp.GradScaler(options.device, enabled=precision == "fp16")

    def step():
        optimizer.zero_grad()
        with torch.autocast(options.device, half, enabled=half is not None):
            loss = loss_of_batch()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    runs, started = [], time.monotonic()
    while len(runs) < options.steps and time.monotonic() - started < options.seconds:
        for _ in range(options.stride if runs else 0):
            step()
        with torchport.verify(all=True, quiet=True) as verification:
            step()
        runs.append(verification)
    coverages = [run.coverage for run in runs]
    worst = {}
    for _, op, ratio in (point for coverage in coverages for point in coverage["points"]):
        worst[op] = max(worst.get(op, 0), ratio)
    return {
        "name": f"{build.__name__} {precision}",
        "steps": len(runs),
        "seconds": round(time.monotonic() - started),
        **{name: sum(coverage[name] for coverage in coverages) for name in ("calls", "checked", "checked_in_part")},
        "unchecked": [each for coverage in coverages for each in coverage["unchecked"]],
        "worst": sorted(worst.items(), key=lambda pair: -pair[1])[:8],
        "findings": [dict(finding) for run in runs for finding in run.findings],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3, help="steps to check in each run")
    parser.add_argument("--stride", type=int, default=20, help="unchecked steps between them, so that weights move on")
    parser.add_argument("--seconds", type=float, default=600, help="start no further step after this time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help='for example "lstm bf16"')
    parser.add_argument("--json")
    options = parser.parse_args()
    jobs = [(build, precision, options) for build in (gpt2, vit, resnet18, lstm) for precision in PRECISIONS]
    jobs = [job for job in jobs if options.only in f"{job[0].__name__} {job[1]}"]
    results = []
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=1) as pool:
        for result in pool.imap_unordered(train, jobs):
            results.append(result)
            op, ratio = result["worst"][0]
            print(
                f"{result['name']:<14} {result['steps']} steps {result['calls']:>6} calls "
                f"{result['checked'] / result['calls']:>7.2%} checked ({result['checked_in_part']} in part) "
                f"{len(result['findings'])} findings; worst {ratio:.2f} of the allowance in {op}",
                flush=True,
            )
            if options.json:
                with open(options.json, "w") as file:
                    json.dump(results, file, indent=1)
    return int(any(each["findings"] or each["checked"] < 0.99 * each["calls"] for each in results))


if __name__ == "__main__":
    sys.exit(main())
