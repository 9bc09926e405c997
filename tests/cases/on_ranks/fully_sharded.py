"""`fully_shard` against the model that is not sharded."""

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from training import GPU, HALF, RANK, RANKS, assert_same, batches, clip, from_all, mesh, network, pair, train


def sharded(model, **options):
    for layer in (model[0], model[3], model):
        fully_shard(layer, **options)
    return model


def case_without_a_mesh_and_clipped():
    model, alone = pair()
    norms = train(sharded(model), True, clip)
    torch.testing.assert_close(norms, train(alone, False, clip), rtol=1e-5, atol=0)
    assert_same(model, alone)
    weight = model[0].weight
    assert weight.device == weight.to_local().device == weight.grad.device == GPU and min(norms) > 0.1
    assert weight.device_mesh.device_type == "cuda" and len(weight.to_local()) == len(weight.full_tensor().chunk(RANKS)[RANK])


def case_with_a_mesh_and_fused_adam():
    model, alone = pair()
    for net in (sharded(model.cuda(), mesh=mesh(), reshard_after_forward=False), alone):
        train(net, net is model, optimizer=torch.optim.AdamW(net.parameters(), lr=0.01, fused=True))
    assert_same(model, alone)


def case_replicated_and_sharded():
    model, alone = pair()
    grid = init_device_mesh("cuda", (min(RANKS, 2), max(RANKS // 2, 1)), mesh_dim_names=("replicate", "shard"))
    train(sharded(model, mesh=grid), True), train(alone, False)
    assert_same(model, alone)


def case_mixed_precision():
    for reduce_dtype in (torch.float32, torch.bfloat16):
        (model, alone), seen = pair(), []
        model[0].register_forward_hook(lambda layer, inputs, result: seen.append(result.dtype))
        train(sharded(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, reduce_dtype)), True), train(alone, False)
        assert_same(model, alone, **HALF)
        assert seen == [torch.bfloat16] * 2


def case_offloaded():
    model, alone = pair()
    train(sharded(model, offload_policy=CPUOffloadPolicy()), True), train(alone, False)
    assert model[0].weight.to_local().device.type == "cpu"
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def case_accumulated_with_a_factor_and_checkpointing():
    model, alone = pair()
    model[0] = checkpoint_wrapper(model[0])
    for layer in (sharded(model), model[0], model[3]):
        layer.set_gradient_divide_factor(4 * RANKS)
    for last, batch in enumerate(batches()):
        model.set_requires_gradient_sync(bool(last))
        model(batch.chunk(RANKS)[RANK]).square().mean().backward()
        (alone(batch).square().mean() / 4).backward()
    torch.testing.assert_close([p.grad.full_tensor() for p in model.parameters()], [p.grad for p in alone.parameters()])


def case_gradient_scaler_skips_on_all_ranks():
    model, alone = pair()
    optimizer, scaler = torch.optim.SGD(sharded(model).parameters(), lr=0.5), torch.amp.GradScaler(init_scale=4)
    with torch.autocast("cuda"):
        loss = model(batches()[0]).float().mean()
    scaler.scale(loss).backward()
    if RANK == 0:
        model[0].weight.grad.to_local()[0, 0] = torch.inf
    scaler.step(optimizer), scaler.update()
    assert_same(model, alone)
    assert scaler.get_scale() == 2


def case_initialised_from_meta():
    with torch.device("meta"):
        model = sharded(nn.Sequential(nn.Linear(5, 4 * RANKS), nn.Tanh(), nn.Tanh(), nn.Linear(4 * RANKS, 3)))
    model.to_empty(device="cuda")
    host_state = torch.get_rng_state()
    model[0].reset_parameters(), model[3].reset_parameters()
    assert torch.equal(host_state, torch.get_rng_state()) and model[0].weight.to_local().device == GPU
    assert torch.cat(from_all(model[0].weight.to_local().detach())).unique().numel() == 20 * RANKS
    alone = nn.Sequential(nn.Linear(5, 4 * RANKS), nn.Tanh(), nn.Tanh(), nn.Linear(4 * RANKS, 3)).cuda()
    alone.load_state_dict({name: each.full_tensor() for name, each in model.state_dict().items()})
    train(model, True), train(alone, False)
    assert_same(model, alone)


def case_doubles():
    model, alone = pair(lambda: network().double())
    batch = batches()[0].double()
    sharded(model)(batch.chunk(RANKS)[RANK]).square().mean().backward()
    alone(batch).square().mean().backward()
    torch.testing.assert_close(model[0].weight.grad.full_tensor(), alone[0].weight.grad)
