"""Autograd, optimizers and modules, checked against the same work on the host."""
import copy

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn
from torch.nn.utils import prune


def same_on_both(work, tolerance=1e-3):
    results = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        results.append(work(device))
    assert results[1].is_cuda
    torch.testing.assert_close(results[1].cpu(), results[0], rtol=tolerance, atol=tolerance)


def penalty_gradient(layer, x):
    x.requires_grad_()
    (grad,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), x)[0]


def case_penalty_through_group_and_layer_norm():
    same_on_both(lambda d: penalty_gradient(nn.Sequential(nn.GroupNorm(2, 4), nn.Tanh(), nn.LayerNorm(5)).to(d), torch.randn(2, 4, 5).to(d)))


def case_penalty_through_rms_norm():
    same_on_both(lambda d: penalty_gradient(nn.RMSNorm(6).to(d), torch.randn(3, 6).to(d)))


def case_penalty_through_recurrent_layer_without_cudnn():
    def work(device):
        lstm = nn.LSTM(3, 3).to(device)
        with torch.backends.cudnn.flags(enabled=False):
            return penalty_gradient(lambda x: lstm(x)[0], torch.randn(4, 2, 3).to(device))

    same_on_both(work)


def case_hessian_of_a_small_network():
    def work(device):
        net = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 1)).to(device)
        return torch.func.hessian(lambda x: net(x).sum())(torch.randn(2, 3).to(device))

    same_on_both(work)


def case_forward_mode_through_transposed_convolution():
    def work(device):
        x = torch.randn(1, 2, 3, 3).to(device)
        return torch.func.jvp(nn.ConvTranspose2d(2, 2, 2).to(device), (x,), (torch.ones_like(x),))[1]

    same_on_both(work, 1e-2)


def case_batched_gradients_through_linear():
    def work(device):
        layer = nn.Linear(3, 3).to(device)
        return torch.autograd.functional.jacobian(layer, torch.randn(3).to(device), vectorize=True)

    same_on_both(work)


def case_lbfgs_in_double():
    def work(device):
        w = torch.zeros(3, dtype=torch.float64, device=device, requires_grad=True)
        optimizer = torch.optim.LBFGS([w], line_search_fn="strong_wolfe")

        def closure():
            optimizer.zero_grad()
            loss = (w.exp() - torch.arange(1, 4, device=device)).square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return w.detach()

    same_on_both(work, 1e-5)


def case_model_split_between_host_and_gpu():
    def work(device):
        table, head = nn.Embedding(5, 3), nn.Linear(3, 1).to(device)
        parameters = [*table.parameters(), *head.parameters()]
        optimizer = torch.optim.AdamW(parameters, 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            head(table(torch.tensor([1, 2])).to(device)).square().sum().backward()
            nn.utils.clip_grad_norm_(parameters, 0.5)
            optimizer.step()
        assert not table.weight.grad.is_cuda
        return head(table.weight.to(device)).detach()

    same_on_both(work)


def case_clipping_floats_and_doubles_together():
    def work(device):
        parameters = [nn.Parameter(torch.ones(2, dtype=t, device=device)) for t in (torch.float32, torch.float64)]
        sum((p * 3).sum() for p in parameters).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        return torch.cat([p.grad for p in parameters])

    same_on_both(work)


def case_embedding_renormalised_in_place():
    def work(device):
        table = nn.Embedding(4, 8, max_norm=1.0).to(device)
        table(torch.tensor([0, 2], device=device))
        return table.weight.detach()

    same_on_both(work)


def case_pruned_layer_moved_afterwards():
    def work(device):
        layer = prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5).to(device)
        layer(torch.ones(4, device=device)).sum().backward()
        return layer.weight_orig.grad

    same_on_both(work)


def case_spectral_norm_updates_its_vectors():
    def work(device):
        layer = nn.utils.spectral_norm(nn.Linear(4, 4)).to(device)
        for _ in range(3):
            layer(torch.ones(4, device=device))
        return layer.weight_u

    same_on_both(work)


def case_optimizer_made_before_the_move():
    def work(device):
        layer = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)
        layer.to(device, torch.float64)
        layer(torch.ones(2, device=device).double()).sum().backward()
        optimizer.step()
        return layer.weight.detach()

    same_on_both(work)


def case_optimizer_stepped_inside_backward():
    def work(device):
        layer = nn.Linear(2, 2).to(device).double()
        optimizers = {p: torch.optim.Adam([p], 0.1) for p in layer.parameters()}
        for p in optimizers:
            p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
        layer(torch.ones(2, device=device).double()).sum().backward()
        return layer.weight.detach()

    same_on_both(work)


def case_hook_survives_the_move_to_double():
    def work(device):
        layer = nn.Linear(2, 2).to(device)
        layer.weight.register_hook(lambda grad: grad * 5)
        layer.double()(torch.ones(2, device=device).double()).sum().backward()
        return layer.weight.grad

    same_on_both(work)


def case_gradients_in_one_flat_buffer():
    def work(device):
        layer, flat = nn.Linear(2, 2).to(device), torch.zeros(6, device=device) * 1
        layer.weight.grad, layer.bias.grad = flat[:4].view(2, 2).to(device), flat[4:].to(device)
        layer(torch.ones(2, device=device)).sum().backward()
        return flat

    same_on_both(work)


def case_function_that_computes_in_numpy():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            array = x.detach().cpu().numpy().copy()
            ctx.array = array
            return torch.from_numpy(array**2).to(x.device)

        @staticmethod
        def backward(ctx, grad):
            return grad * torch.from_numpy(2 * ctx.array).to(grad.device)

    def work(device):
        x = torch.randn(3, dtype=torch.float64).to(device).requires_grad_()
        Square.apply(x).float().sum().backward()
        return x.grad

    same_on_both(work)


def case_in_place_double_edit_of_a_float_view():
    def work(device):
        x = torch.randn(4).to(device).requires_grad_()
        y = x * 2
        y[1:3] *= x[:2].double().exp()
        y.sum().backward()
        return x.grad

    same_on_both(work)


def case_retained_gradient_of_a_double():
    def work(device):
        hidden = torch.randn(3).to(device).requires_grad_().double()
        hidden.retain_grad()
        hidden.square().float().sum().backward()
        return hidden.grad

    same_on_both(work)


def case_master_weights_on_host():
    model = nn.Linear(2, 2).cuda()
    master = [p.detach().cpu() for p in model.parameters()]
    before = copy.deepcopy(model)
    for p in master:
        p.add_(1)
    assert torch.equal(model.weight, before.weight)
    for p, m in zip(model.parameters(), master):
        p.data.copy_(m)
    assert model.weight.is_cuda and torch.equal(model.weight, before.weight + 1)


def case_scaler_with_two_optimizers_skips_only_one():
    a, b = (nn.Parameter(torch.ones(1, device="cuda")) for _ in range(2))
    optimizers, scaler = [torch.optim.SGD([p], 1.0) for p in (a, b)], torch.amp.GradScaler("cuda")
    scaler.scale((a * float("inf") + b).sum()).backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    assert (a.item(), b.item(), scaler.get_scale()) == (1, 0, 32768)


def case_checkpoint_recomputes_under_bfloat16():
    seen, layer = [], nn.Linear(2, 2).cuda()

    def block(x):
        y = layer(x)
        seen.append(y.dtype)
        return y.softmax(-1)

    with torch.autocast("cuda", torch.bfloat16):
        y = torch.utils.checkpoint.checkpoint(block, torch.ones(2, device="cuda").requires_grad_(), use_reentrant=True)
    y.sum().backward()
    assert seen == [torch.bfloat16] * 2 and y.dtype == torch.float32


def case_ctc_with_host_lengths():
    def work(device):
        logits = torch.randn(6, 2, 4).to(device).requires_grad_()
        targets = torch.tensor([[1, 2], [3, 1]], device=device)
        F.ctc_loss(logits.log_softmax(2), targets, torch.tensor([6, 5]), torch.tensor([2, 1])).backward()
        return logits.grad

    same_on_both(work)
