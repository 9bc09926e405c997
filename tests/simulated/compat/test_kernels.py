"""Kernels that come and go."""

import torch
import torch.nn.functional as F

import torchport


def compiled_attention_gradient():
    torch.compiler.reset()
    x = torch.linspace(0, 1, 32, device="mps").view(1, 2, 4, 4).requires_grad_()
    torch.compile(lambda x: F.scaled_dot_product_attention(x, x, x), backend="aot_eager")(x).sum().backward()
    return x.grad


def test_the_compiler_forgets_a_kernel_that_is_removed():
    torch.ops.aten.scaled_dot_product_attention.default._dispatch_cache.clear()
    with torchport.enable("mps", quiet=True):
        with_kernel = compiled_attention_gradient()
    torch.testing.assert_close(compiled_attention_gradient(), with_kernel)
