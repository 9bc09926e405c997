"""Distributed checkpoints: training goes on from one as if it had not stopped."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, get_state_dict
from torch.distributed.checkpoint.state_dict import set_model_state_dict, set_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from training import GPU, RANK, assert_same, batches, network, pair, shared_folder, train


def with_optimizer(model):
    return model, torch.optim.Adam(model.parameters(), lr=0.01)


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


def assert_resumes(shard, shard_again):
    model, alone = pair()
    (model, optimizer), (alone, other) = with_optimizer(shard(model)), with_optimizer(alone)
    train(model, True, optimizer=optimizer), train(alone, False, optimizer=other)
    with shared_folder() as folder:
        dcp.save(state_of(model, optimizer), checkpoint_id=folder)
        model, optimizer = with_optimizer(shard_again(network()))
        dcp.load(state := state_of(model, optimizer), checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    train(model, True, optimizer=optimizer), train(alone, False, optimizer=other)
    torch.testing.assert_close(model(batches()[0]), alone(batches()[0]))


def classic(model):
    return FullyShardedDataParallel(model, device_id=GPU)


def case_fully_shard():
    assert_resumes(fully_shard, fully_shard)


def case_classic_fsdp():
    assert_resumes(classic, classic)


def case_resumed_without_sharding():
    assert_resumes(fully_shard, lambda model: torch.nn.parallel.DistributedDataParallel(model.cuda()))


def case_saved_in_the_background():
    model, alone = pair()
    with shared_folder() as folder:
        group = dist.new_group(backend="gloo")
        saving = dcp.async_save(fully_shard(model).state_dict(), checkpoint_id=folder, process_group=group)
        train(model, True)
        saving.result()
        dcp.load(model.state_dict(), checkpoint_id=folder)
    assert_same(model, alone)


def case_staged_in_pinned_memory_and_loaded_into_meta():
    from torch.distributed.checkpoint.staging import DefaultStager

    (model, alone), stager = pair(), DefaultStager()
    with shared_folder() as folder:
        options = dict(checkpoint_id=folder, process_group=dist.new_group(backend="gloo"), async_stager=stager)
        saving = dcp.async_save(fully_shard(model).state_dict(), **options)
        saving.staging_completion.result()
        train(model, True)
        saving.upload_completion.result(), stager.close()
        model = fully_shard(network().to("meta"))
        dcp.load(state := model.state_dict(), checkpoint_id=folder)
    model.load_state_dict(state, assign=True)
    assert model[0].weight.to_local().device == GPU
    assert_same(model, alone)


def case_full_state_from_the_first_rank():
    model, alone = pair()
    state = get_model_state_dict(fully_shard(model), options=StateDictOptions(full_state_dict=True, cpu_offload=True))
    assert {each.device.type for each in state.values()} == (set() if RANK else {"cpu"})
    train(model, True)
    empty = fully_shard(network().to("meta"))
    set_model_state_dict(empty, state, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    assert empty[0].weight.to_local().device == GPU
    assert_same(empty, alone)


def case_shards_saved_by_each_rank():
    model, alone = pair()
    with shared_folder() as folder:
        torch.save(fully_shard(model).state_dict(), f"{folder}/{RANK}.pt")
        train(model, True)
        model.load_state_dict(torch.load(f"{folder}/{RANK}.pt"))
    assert_same(model, alone)
