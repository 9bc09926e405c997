import copy

import torch

from torchport.compat.schemas import tensors_in


def assert_as_on_cpu(function, *inputs, tolerance=1e-4):
    """Compare results, and the gradients of the inputs that require one. An input may be a module."""

    def evaluate(device):
        placed = [copy.deepcopy(each).to(device) for each in inputs]
        for index, each in enumerate(inputs):
            if torch.is_tensor(each):
                placed[index] = placed[index].detach().requires_grad_(each.requires_grad)
        results = list(tensors_in(function(*placed)))
        assert results and all(each.device.type == device for each in results)
        if losses := [each.to_dense().float().sin().sum() for each in results if each.requires_grad]:
            sum(losses).backward()
        leaves = [leaf for each in placed for leaf in ([each] if torch.is_tensor(each) else each.parameters())]
        return [each.detach().cpu() for each in results + [leaf.grad for leaf in leaves if leaf.grad is not None]]

    torch.testing.assert_close(evaluate("mps"), evaluate("cpu"), rtol=tolerance, atol=tolerance)


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)
