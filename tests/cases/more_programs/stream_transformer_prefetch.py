# needs: stream-transformer==0.2.2
"""Layers streamed from pinned memory into two buffers on the GPU, on a stream of their own."""
import tempfile

import torch
from stream_transformer import AsyncLayerPrefetcher

torch.manual_seed(0)
layers = [torch.nn.Linear(8, 8) for _ in range(4)]
with tempfile.TemporaryDirectory() as shards:
    for index, layer in enumerate(layers):
        torch.save(layer.state_dict(), f"{shards}/layer_{index}.pt")
    prefetcher = AsyncLayerPrefetcher(shards, lambda: torch.nn.Linear(8, 8), len(layers))
x = torch.randn(3, 8)
hidden = x.to(prefetcher.device)
with torch.no_grad():
    for index in range(len(layers)):
        prefetcher.load_layer_to_slot(index, index % 2)
        prefetcher.transfer_stream.synchronize()
        hidden = prefetcher.buffer_slots[index % 2](hidden)
        torch.cuda.synchronize()
    assert hidden.is_cuda and torch.allclose(hidden.cpu(), torch.nn.Sequential(*layers)(x), atol=1e-4)
assert prefetcher.pinned_weights[0]["weight"].is_pinned()
print("OK")
