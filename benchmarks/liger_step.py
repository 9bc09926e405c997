"""A training step of a small Llama with Liger's Triton kernels, against the same model in plain torch.

    torchport run --device cpu benchmarks/liger_step.py [--layers 2] [--tokens 512]

It needs transformers and liger-kernel (`pip install --no-deps liger-kernel`).
"""

import argparse
import functools
import time

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from pairs import compare, row
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama

PATCHED = ("apply_rotary_pos_emb", "LlamaRMSNorm", "LlamaMLP")
TARGET = 1.3


class Trainer:
    """Liger patches the model's module, so each side puts back the names that it was built with."""

    def __init__(self, layers, tokens):
        torch.manual_seed(0)
        sizes = {"hidden_size": 512, "intermediate_size": 1408, "vocab_size": 8192, "num_attention_heads": 8}
        self.model = modeling_llama.LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, use_cache=False, **sizes))
        self.optimizer = torch.optim.AdamW(self.model.cuda().train().parameters(), lr=1e-4)
        self.shape, self.generator = (2, tokens // 2), torch.Generator().manual_seed(0)
        self.names = {name: getattr(modeling_llama, name) for name in PATCHED}
        self.forward = functools.partial(modeling_llama.LlamaForCausalLM.forward, self.model)
        self.losses = []

    def step(self):
        vars(modeling_llama).update(self.names)
        tokens = torch.randint(8192, self.shape, generator=self.generator).cuda()
        clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
        start = clock()
        loss = self.forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(loss.item())
        torch.cuda.synchronize()
        return clock() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    plain = Trainer(options.layers, options.tokens)
    apply_liger_kernel_to_llama()
    liger = Trainer(options.layers, options.tokens)
    liger.model.load_state_dict(plain.model.state_dict())
    pairs = compare(plain.step, liger.step, options.rounds)
    torch.testing.assert_close(liger.losses, plain.losses, rtol=1e-4, atol=0)
    print(row("A Llama training step with Liger", "the plain model", TARGET, pairs))


if __name__ == "__main__":
    main()
