"""DistributedDataParallel's hooks, the sharded optimizer and a pipeline, against one process."""

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from training import GPU, HALF, RANK, RANKS, assert_same, batches, from_all, pair, train


def replicated(model, **options):
    return nn.parallel.DistributedDataParallel(model.cuda(), device_ids=[GPU.index], **options)


def case_synchronized_batch_norm():
    model, alone = pair(lambda: nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1)))
    model = replicated(nn.SyncBatchNorm.convert_sync_batchnorm(model), gradient_as_bucket_view=True)
    for batch in batches():  # the second step runs on rebuilt buckets
        alone(batch).square().mean().backward()
        model(batch.cpu().chunk(RANKS)[RANK]).square().mean().backward()
    torch.testing.assert_close(*([each.grad for each in net.parameters()] for net in (model, alone)))
    torch.testing.assert_close(model.module.state_dict(), alone.state_dict())
    assert model.module[0].weight.device == GPU and model.device_ids == [GPU.index]


def case_compression_hooks():
    hooks = default_hooks
    for hook in (hooks.allreduce_hook, hooks.fp16_compress_hook, hooks.bf16_compress_hook,
                 hooks.bf16_compress_wrapper(hooks.allreduce_hook)):
        model, alone = pair()
        model = replicated(model)
        model.register_comm_hook(None, hook)
        train(model, True), train(alone, False)
        assert_same(model, alone, **{} if hook is hooks.allreduce_hook else HALF)


def case_low_rank_hook():
    model, alone = pair()
    model = replicated(model)
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=5, start_powerSGD_iter=2, min_compression_rate=0)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    train(model, True, steps=3), train(alone, False, steps=3)
    assert_same(model, alone, **HALF)  # at full rank, nothing is lost
    assert state.total_numel_after_compression > 0


def case_sharded_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model, alone = pair()
    model = replicated(model)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.5, momentum=0.9)
    train(model, True, optimizer=optimizer), train(alone, False)
    assert_same(model, alone)
    optimizer.consolidate_state_dict()
    assert RANK or len(optimizer.state_dict()["state"]) == 6


def case_uneven_inputs():
    model = replicated(pair()[0])
    with model.join():
        train(model, True, steps=1 + RANK)
    weight = model.module[0].weight.detach()
    assert all(torch.equal(part, weight) for part in from_all(weight))


def case_pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    model, alone = pair(lambda: nn.Sequential(*(nn.Linear(5, 5) for _ in range(RANKS))))
    stage, (batch, target) = PipelineStage(model[RANK].cuda(), RANK, RANKS, GPU), batches()
    ScheduleGPipe(stage, 2, nn.MSELoss()).step(*[batch][: RANK == 0], target=target)
    nn.MSELoss()(alone(batch), target).backward()
    torch.testing.assert_close(model[RANK].weight.grad, alone[RANK].weight.grad)
