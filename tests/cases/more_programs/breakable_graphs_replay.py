# needs: breakable-cuda-graphs==0.1.0
"""Several CUDA graphs that share a pool, captured round a step that has to run eagerly."""
import torch
from breakable_cuda_graphs import BreakableCUDAGraph, breakable_graph, no_graph


@no_graph
def clamp_if_positive(x):
    if x.sum().item() > 0:
        x.clamp_(min=0)


source, result = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda")
graph = BreakableCUDAGraph()
with breakable_graph(graph):
    result.copy_(source * 2)
    clamp_if_positive(result)
    result.add_(1)
for given, want in (([5.0, -1.0], [11, 1]), ([-5.0, 1.0], [-9, 3])):
    source.copy_(torch.tensor(given))
    graph.replay()
    assert result.tolist() == want, result
print("OK")
