"""What `--rng cuda` costs on a GPT-2 training step with dropout, against `--rng native`.

python benchmarks/same_seed.py --device cpu|sim|mps [--batch 1] [--length 512] [--layers 12] [--rounds 5]
"""

import argparse
import time

import torch
import torch.nn.functional as F
from pairs import compare, row
from torch import nn

import torchport

WIDTH, HEADS, WORDS, DROPOUT = 768, 12, 50257, 0.1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.inputs, self.output = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x):
        heads = self.inputs(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=DROPOUT, is_causal=True)
        x = x + F.dropout(self.output(mixed.transpose(1, 2).flatten(2)), DROPOUT)
        return x + self.mlp(x)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    for name, default in dict(batch=1, length=512, layers=12, rounds=5).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    clock = time.perf_counter if options.device == "mps" else time.process_time

    def switched_on(rng):
        return torchport.enable(options.device, written_for="cuda", rng=rng, quiet=True)

    with switched_on("native"):
        embed = nn.Embedding(WORDS, WIDTH)
        blocks = (Block() for _ in range(options.layers))
        model = nn.Sequential(embed, nn.Dropout(DROPOUT), *blocks, nn.LayerNorm(WIDTH)).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        tokens = torch.randint(WORDS, (options.batch, options.length), device="cuda")

    def step(rng):
        with switched_on(rng):
            F.dropout(torch.ones(4, device="cuda")).sum().item()  # the first draw chooses the kernel
            start = clock()
            logits = F.linear(model(tokens), embed.weight) / WIDTH
            F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1).flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
            return clock() - start

    pairs = compare(lambda: step("native"), lambda: step("cuda"), options.rounds)
    work = f"GPT-2 step with dropout, {options.batch} x {options.length} tokens, on {options.device}"
    print(row(work, "`--rng native`", 1.3, pairs))


if __name__ == "__main__":
    main()
