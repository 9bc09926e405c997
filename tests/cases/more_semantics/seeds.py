"""Which random stream a draw uses, and what restores it."""
import copy
import pickle
import threading

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def uses_only_the_gpu_stream(draw):
    torch.manual_seed(0)
    host = torch.get_rng_state()
    torch.cuda.manual_seed(5)
    first, second = draw(), draw()
    assert torch.equal(host, torch.get_rng_state()) and not torch.equal(first, second)
    torch.cuda.manual_seed(5)
    assert torch.equal(first, draw())


def case_noise_like_a_result():
    x = torch.ones(64, device="cuda") * 2
    uses_only_the_gpu_stream(lambda: torch.randn_like(x + 1))


def case_gumbel_softmax():
    uses_only_the_gpu_stream(lambda: F.gumbel_softmax(torch.zeros(8, 8, device="cuda") + 1))


def case_randomised_relu():
    uses_only_the_gpu_stream(lambda: F.rrelu(-torch.ones(64, device="cuda"), training=True))


def case_channel_and_alpha_dropout():
    x = torch.ones(8, 16, 2, 2, device="cuda") * 2
    uses_only_the_gpu_stream(lambda: F.dropout2d(x) + F.alpha_dropout(x, training=True))


def case_low_rank_projection():
    x = torch.arange(400.0, device="cuda").view(20, 20).square().sin()
    uses_only_the_gpu_stream(lambda: torch.svd_lowrank(x, q=3, niter=0)[1])


def case_sampling_from_double_weights():
    uses_only_the_gpu_stream(lambda: torch.multinomial(torch.ones(50, device="cuda").double(), 20))


def case_binomial_and_dirichlet():
    ones = torch.ones(16, device="cuda")
    uses_only_the_gpu_stream(lambda: torch.binomial(ones * 20, ones / 2) + torch.distributions.Dirichlet(ones).sample())


def case_transformer_layer_dropout():
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.5).cuda(), torch.randn(4, 2, 8).cuda()
    uses_only_the_gpu_stream(lambda: layer(x))


def case_draw_inside_backward():
    def draw():
        x = torch.ones(16, device="cuda", requires_grad=True)
        x.register_hook(lambda grad: grad + torch.randn_like(grad))
        (x * 2).sum().backward()
        return x.grad

    uses_only_the_gpu_stream(draw)


def case_draw_in_another_thread():
    def draw():
        results = []
        thread = threading.Thread(target=lambda: results.append(torch.rand_like(torch.ones(16, device="cuda") * 2)))
        thread.start()
        thread.join()
        return results[0]

    uses_only_the_gpu_stream(draw)


def case_noise_like_a_download_uses_the_host_stream():
    x = (torch.ones(8, device="cuda") * 2).cpu() + 1
    torch.manual_seed(3)
    state, noise = torch.cuda.get_rng_state(), torch.randn_like(x)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert torch.equal(noise, torch.randn(8, generator=torch.Generator().manual_seed(3)))


def case_own_generator_leaves_both_defaults_alone():
    generator = torch.Generator("cuda").manual_seed(1)
    host, device = torch.get_rng_state(), torch.cuda.get_rng_state()
    torch.randn(4, device="cuda", dtype=torch.float64, generator=generator)
    torch.poisson(torch.ones(4, device="cuda"), generator)
    assert torch.equal(host, torch.get_rng_state()) and torch.equal(device, torch.cuda.get_rng_state())


def case_copied_generator_goes_on_alike():
    generator = torch.Generator("cuda").manual_seed(1)
    torch.rand(3, device="cuda", generator=generator)
    copies = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator)), generator.clone_state()]
    expected = torch.rand(3, device="cuda", generator=generator)
    assert all(torch.equal(torch.rand(3, device="cuda", generator=g), expected) for g in copies)


def case_default_generator_passed_by_hand():
    torch.manual_seed(2)
    first = torch.rand(4, device="cuda")
    torch.manual_seed(2)
    assert torch.equal(torch.rand(4, device="cuda", generator=torch.cuda.default_generators[0]), first)


def case_seeds_that_differ_in_high_bits():
    draws = [torch.rand(8, device="cuda", generator=torch.Generator("cuda").manual_seed(s)) for s in (1, 2**32 + 1)]
    assert not torch.equal(*draws)


def case_host_and_gpu_noise_are_independent():
    torch.manual_seed(0)
    assert not torch.equal(torch.randn(32), torch.randn(32, device="cuda").cpu())


def case_nested_checkpoints_replay_noise():
    x = torch.ones(64, device="cuda", requires_grad=True)
    inner = lambda t: t * torch.rand_like(t)  # noqa: E731
    y = checkpoint(lambda t: checkpoint(inner, F.dropout(t), use_reentrant=False), x * 1, use_reentrant=True)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())


def case_checkpoint_with_tensors_only_in_a_closure_and_arguments():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(lambda batch: F.dropout(batch["x"]) * x.detach(), {"x": x * 1}, use_reentrant=False)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())


def case_all_states_round_trip_through_a_gpu_map():
    states = [state.cuda().cpu() for state in torch.cuda.get_rng_state_all()]
    first = torch.randperm(20, device="cuda")
    torch.cuda.set_rng_state_all(states)
    assert torch.equal(first, torch.randperm(20, device="cuda"))
