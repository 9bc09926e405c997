"""Tensor and sequence parallelism against the model that is not split, and DTensor's random numbers."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel
from torch.distributed.tensor.parallel import loss_parallel, parallelize_module
from training import GPU, RANK, RANKS, assert_same, clip, from_all, mesh, pair, train, whole

WIDTH = 4 * RANKS


def mlp():
    return nn.Sequential(nn.Linear(5, WIDTH), nn.GELU(), nn.Linear(WIDTH, 3))


def assert_same_gradients(model, alone):
    torch.testing.assert_close([whole(p.grad) for p in model.parameters()], [p.grad for p in alone.parameters()])


def case_columns_and_rows():
    model, alone = pair(mlp)
    parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    torch.testing.assert_close(train(model, False, clip), train(alone, False, clip), rtol=1e-5, atol=0)
    assert_same(model, alone)
    assert model[0].weight.to_local().shape == (4, 5) and model[0].weight.to_local().device == GPU


def case_with_fully_shard():
    model, alone = pair(mlp)
    grid = init_device_mesh("cuda", (max(RANKS // 2, 1), min(RANKS, 2)), mesh_dim_names=("data", "tensor"))
    parallelize_module(model.cuda(), grid["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(fully_shard(model, mesh=grid["data"]), False), train(alone, False)
    assert_same(model, alone)


def case_sequence_and_loss():
    for norm in (nn.LayerNorm, nn.RMSNorm):
        model, alone = pair(lambda: nn.Sequential(nn.Embedding(WIDTH, 5), norm(5), *mlp(), nn.Linear(3, WIDTH)))
        plan = {
            "0": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
            "1": SequenceParallel(),
            "2": ColwiseParallel(input_layouts=Shard(1)),
            "4": RowwiseParallel(output_layouts=Shard(1)),
            "5": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
        }
        parallelize_module(model.cuda(), mesh(), plan)
        tokens = torch.randint(WIDTH, (3, 2 * RANKS)).cuda()
        with loss_parallel():
            F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        F.cross_entropy(alone(tokens).flatten(0, 1), tokens.flatten()).backward()
        assert_same_gradients(model, alone)


def case_attention_split_by_heads():
    for grad in (True, False):
        given = torch.randn(2, 2 * RANKS, 8, 8).cuda().requires_grad_(grad)
        split = distribute_tensor(given.detach(), mesh(), [Shard(1)]).requires_grad_(grad)
        found, expected = (F.scaled_dot_product_attention(x, x, x, is_causal=True) for x in (split, given))
        torch.testing.assert_close(found.full_tensor(), expected)
        if grad:
            found.square().sum().backward(), expected.square().sum().backward()
            torch.testing.assert_close(split.grad.full_tensor(), given.grad, rtol=1e-4, atol=1e-4)


def case_autocast():
    model, alone = pair(mlp)
    parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})
    with torch.autocast("cuda", torch.bfloat16):
        found, expected = (net(torch.ones(2, 5, device="cuda")) for net in (model, alone))
    torch.testing.assert_close(found + 0, expected, rtol=0.02, atol=0.01)


def case_redistributing():
    given = torch.randn(5, 7)
    split = distribute_tensor(given, mesh(), [Shard(0)]).redistribute(placements=[Shard(1)])
    assert split.device == split.to_local().device == GPU
    assert torch.equal(split.to_local().cpu(), given.chunk(RANKS, 1)[RANK])
    assert torch.equal(split.full_tensor().cpu(), given)


def draws(placement):
    options = dict(device_mesh=mesh(), placements=[placement])
    def ones():
        return dtensor.ones(64 * RANKS, **options)
    generator = torch.Generator("cuda").manual_seed(3)
    return [
        dtensor.randn(64 * RANKS, **options),
        dtensor.rand(64 * RANKS, **options),
        ones().normal_(),
        ones().normal_(),
        ones().uniform_(generator=generator),
        ones().uniform_(generator=generator),
        nn.init.trunc_normal_(ones()),
        torch.rand_like(ones()),
        F.dropout(ones()),
    ]


def case_random_shards_differ():
    host_state = torch.get_rng_state()
    shards = [tuple(part.tolist()) for each in draws(Shard(0)) for part in from_all(each.to_local())]
    assert len(set(shards)) == len(shards) and torch.equal(host_state, torch.get_rng_state())
    assert len({part.item() for part in from_all(torch.rand(1, device="cuda"))}) == 1  # the ranks are still in step
    assert torch.cuda.initial_seed() == 0


def case_random_replicas_agree():
    for each in draws(Replicate()):
        assert all(torch.equal(part, each.to_local()) for part in from_all(each.to_local()))


def case_random_numbers_follow_the_seed_and_the_state():
    def draw():
        return dtensor.randn(2000, device_mesh=mesh(), placements=[Shard(0)]).full_tensor()
    first, state, second = draw(), torch.cuda.get_rng_state(), draw()
    torch.cuda.set_rng_state(state)
    assert torch.equal(draw(), second)
    torch.manual_seed(0)
    assert torch.equal(draw(), first) and abs(first.mean()) < 0.1 and abs(first.std() - 1) < 0.1


def case_dropout_is_replayed_by_a_checkpoint():
    from torch.utils.checkpoint import checkpoint

    ones = DTensor.from_local(torch.ones(64, device="cuda"), mesh(), [Shard(0)]).requires_grad_()
    dropped = checkpoint(F.dropout, ones, use_reentrant=False)
    dropped.sum().backward()
    assert torch.equal(ones.grad.full_tensor(), dropped.full_tensor())
