# needs: mistral-inference==1.6.0 simple-parsing==0.1.9 docstring-parser==0.18.0
"""Tiny random Mistral. It imports xformers outright, and decodes from a padded cache with a sliding window."""
import torch
from mistral_inference.args import TransformerArgs
from mistral_inference.generate import generate
from mistral_inference.transformer import Transformer

torch.manual_seed(0)
args = TransformerArgs(dim=32, n_layers=2, head_dim=8, hidden_dim=64, n_heads=4, n_kv_heads=2, norm_eps=1e-5,
                       vocab_size=50, max_batch_size=2, sliding_window=4)
model = Transformer(args).to("cuda")
prompts = [[1, 5, 9, 7, 3, 2], [1, 8, 4, 6]]
tokens, decoded = generate(prompts, model, max_tokens=5, temperature=0.0, chunk_size=3)
# Scoring each finished text alone, in one pass, must give the probabilities that decoding the batch did.
for prompt, new, log_probs in zip(prompts, tokens, decoded, strict=True):
    _, (scored,) = generate([prompt + new], model, max_tokens=0, temperature=0.0)
    assert len(new) == 5 and torch.allclose(torch.tensor(scored), torch.tensor(log_probs), atol=1e-4)
assert model.device.type == "cuda"
print("OK")
