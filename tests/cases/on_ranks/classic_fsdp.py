"""The class FullyShardedDataParallel against the model that is not sharded."""

import torch
from torch import nn
from torch.distributed.fsdp import CPUOffload, FullStateDictConfig, MixedPrecision, ShardingStrategy, StateDictType
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from training import GPU, HALF, RANK, RANKS, assert_same, batches, clip, pair, train


def sharded(model, **options):
    return FSDP(model, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), **{"device_id": GPU.index, **options})


def assert_trains(tolerance={}, **options):
    model, alone = pair()
    model = sharded(model, **options)
    norms = train(model, True, lambda model: model.clip_grad_norm_(0.1))
    torch.testing.assert_close(norms, train(alone, False, clip), **tolerance or dict(rtol=1e-5, atol=0))
    with FSDP.summon_full_params(model):
        assert_same(model, alone, **tolerance)


def case_each_strategy():
    for strategy in (ShardingStrategy.FULL_SHARD, ShardingStrategy.SHARD_GRAD_OP, ShardingStrategy.HYBRID_SHARD):
        assert_trains(sharding_strategy=strategy)


def case_original_parameters():
    assert_trains(use_orig_params=True, forward_prefetch=True)


def case_offloaded():
    assert_trains(cpu_offload=CPUOffload(True))


def case_mixed_precision():
    assert_trains(HALF, mixed_precision=MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16))


def case_without_a_device():
    model, alone = pair()
    model = sharded(model.cuda(), device_id=None)
    train(model, True), train(alone, False)
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def case_loaded_by_the_first_rank():
    model, alone = pair()
    def empty(layer):
        return layer.to_empty(device=GPU, recurse=False)
    model = sharded(model.to("meta") if RANK else model, sync_module_states=True, param_init_fn=empty if RANK else None)
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def case_full_state():
    model, alone = pair()
    model = sharded(model)
    optimizer, other = (torch.optim.SGD(net.parameters(), lr=0.5, momentum=0.9) for net in (model, alone))
    train(model, True, optimizer=optimizer), train(alone, False, optimizer=other)
    with FSDP.state_dict_type(model, StateDictType.FULL_STATE_DICT, FullStateDictConfig(offload_to_cpu=True)):
        state, moments = model.state_dict(), FSDP.optim_state_dict(model, optimizer)
        train(model, True)
        torch.testing.assert_close(state, {name: each.cpu() for name, each in alone.state_dict().items()})
        model.load_state_dict(state)
        optimizer.load_state_dict(FSDP.optim_state_dict_to_load(model, optimizer, moments))
    train(model, True, optimizer=optimizer), train(alone, False, optimizer=other)
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def case_gradient_scaler():
    model, alone = pair()
    model, scaler = sharded(model, mixed_precision=MixedPrecision(torch.float16)), ShardedGradScaler(init_scale=4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for factor in (torch.inf if RANK == 0 else 1, 1):
        optimizer.zero_grad()
        scaler.scale(model(batches(1)[0].chunk(RANKS)[RANK]).float().square().mean() * factor).backward()
        scaler.step(optimizer), scaler.update()
    train(alone, False, steps=1)
    with FSDP.summon_full_params(model):
        assert_same(model, alone, **HALF)
    assert scaler.get_scale() == 2
