# needs: esm-efficient==0.0.9 einops==0.8.2
"""Tiny random ESM-2 in bf16. It imports flash_attn outright, and unpads each batch for the varlen function."""
import torch
from esme import ESM2, tokenize
from esme.alphabet import Alphabet

torch.manual_seed(0)
model = ESM2(num_layers=2, embed_dim=32, attention_heads=4).cuda()
proteins = ["MEEPQSDPSVEPPLSQ", "MKTAY"]
together = model(tokenize(proteins, Alphabet).cuda())
alone = model(tokenize(proteins[1:], Alphabet).cuda())
assert together.is_cuda and together.dtype == torch.bfloat16
assert torch.allclose(together[1, :7].float(), alone[0].float(), atol=0.05)
together.float().square().mean().backward()
assert model.layers[0].self_attn.k.weight.grad.abs().sum() > 0
print("OK")
