"""Collectives as NCCL defines them. Rank r contributes r + 1."""

from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from training import GPU, RANK, RANKS

SHARES = list(range(1, RANKS + 1))
TOTAL = sum(SHARES)


def mine(*shape, dtype=torch.float32):
    return torch.full(shape, RANK + 1, dtype=dtype, device="cuda")


def case_reductions():
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64):
        average = TOTAL / RANKS if dtype.is_floating_point else TOTAL // RANKS
        for op, expected in ((ReduceOp.SUM, TOTAL), (ReduceOp.MAX, RANKS), (ReduceOp.AVG, average)):
            tensor, part = mine(2, dtype=dtype), mine(2, dtype=dtype)
            dist.all_reduce(tensor, op)
            dist.reduce_scatter_tensor(part, given := mine(2 * RANKS, dtype=dtype), op)
            assert tensor.tolist() == part.tolist() == [expected] * 2, (dtype, op)
            assert given.tolist() == [RANK + 1] * 2 * RANKS


def case_an_average_of_halves_does_not_overflow():
    tensor = torch.full((2,), 60000, dtype=torch.float16, device="cuda")
    dist.all_reduce(tensor, ReduceOp.AVG)
    assert tensor.tolist() == [60000] * 2


def case_a_sum_with_a_factor():
    tensor, part = mine(1), mine(1)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.25))
    dist.reduce_scatter(part, [mine(1)] * RANKS, dist._make_nccl_premul_sum(torch.tensor([0.25], device="cuda")))
    assert tensor.item() == part.item() == TOTAL / 4


def case_a_sum_of_flags_is_any():
    flags = torch.tensor([True, RANK == 0, False], device="cuda")
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]


def case_reduce_changes_only_the_root():
    tensor = mine(1000)
    dist.reduce(tensor, 0)
    assert tensor.unique().tolist() == [RANK + 1 if RANK else TOTAL]


def case_stacked_parts():
    stack = mine(RANKS, 2, 3)
    dist.all_gather_into_tensor(stack, mine(2, 3))
    assert stack[:, 1, 2].tolist() == SHARES
    dist.reduce_scatter_tensor(part := mine(2, 3), stack)
    assert part.unique().tolist() == [RANKS * (RANK + 1)]
    dist.all_gather_into_tensor(numbers := mine(RANKS), mine())
    assert numbers.tolist() == SHARES


def case_gathering_in_place():
    tensor = mine(RANKS, 3)
    dist.all_gather_into_tensor(tensor, tensor[RANK])
    assert tensor[:, 0].tolist() == SHARES


def case_parts_of_different_sizes():
    parts = [mine(share, 2) for share in SHARES]
    dist.all_gather(parts, mine(RANK + 1, 2))
    assert [each.tolist() for each in parts] == [[[share] * 2] * share for share in SHARES]
    dist.reduce_scatter(part := mine(RANK + 1), [mine(share) for share in SHARES])
    assert part.tolist() == [TOTAL] * (RANK + 1)
    received = [mine(RANK + 1) for _ in SHARES]
    dist.all_to_all(received, [mine(share) for share in SHARES], async_op=True).wait()
    assert [each.tolist() for each in received] == [[share] * (RANK + 1) for share in SHARES]


def case_all_to_all_in_place():
    size = 200_000
    tensor = torch.arange(size * RANKS, device="cuda") + 10**7 * RANK
    dist.all_to_all_single(tensor, tensor)
    assert torch.equal(tensor.cpu(), torch.cat([torch.arange(size) + size * RANK + 10**7 * n for n in range(RANKS)]))


def case_gather_and_scatter():
    parts = [mine(2) for _ in SHARES] if RANK == 0 else None
    dist.gather(mine(2), parts)
    dist.scatter(back := torch.zeros(2, device="cuda"), parts)
    assert back.tolist() == [RANK + 1] * 2


def case_passing_round_a_ring():
    sent, received = mine(2), mine(2)
    ops = [dist.P2POp(dist.irecv, received, (RANK - 1) % RANKS), dist.P2POp(dist.isend, sent, (RANK + 1) % RANKS)]
    for work in dist.batch_isend_irecv(ops):
        work.wait(timedelta(seconds=100))
    assert received.tolist() == [SHARES[RANK - 1]] * 2


def case_groups():
    assert dist.get_backend(dist.new_group()) == "nccl" and dist.new_subgroups()[0].size() == RANKS
    dist.barrier(device_ids=[GPU.index])


def case_handles():
    work = dist.all_reduce(tensor := mine(1), async_op=True)
    assert work.wait(timedelta(seconds=100)) and tensor.item() == TOTAL
    (result,) = dist.all_reduce(mine(1), async_op=True).get_future().wait()
    assert result.device == GPU and result.item() == TOTAL


def case_a_collective_is_no_change_for_autograd():
    weight = mine(2).requires_grad_()
    result = weight.exp()
    dist.all_reduce(result.detach(), ReduceOp.AVG)
    dist.all_gather_into_tensor(saved := mine(2 * RANKS), mine(2))
    loss = (saved[:2] * weight).sum() + result.sum()
    dist.all_gather_into_tensor(saved, mine(2))
    loss.backward()
    torch.testing.assert_close(weight.grad, 1 + result.detach())


def case_functional():
    world = dist.group.WORLD
    large = torch.full((RANKS,), 40_000, dtype=torch.half, device="cuda")
    assert functional.all_reduce(large, "avg", world).tolist() == [40_000] * RANKS
    assert functional.reduce_scatter_tensor(large, "avg", 0, world).tolist() == [40_000]
    assert functional.all_reduce_coalesced([large], "avg", world)[0].tolist() == large.tolist() == [40_000] * RANKS
    torch.ops._c10d_functional.all_reduce_(own := mine(1), "avg", world.group_name)
    assert functional.wait_tensor(own).item() == TOTAL / RANKS
    assert functional.all_reduce(mine(1, dtype=torch.float64), "avg", world).item() == TOTAL / RANKS
    assert functional.all_reduce(mine(1).bool(), "sum", world).view(torch.uint8).item() == 1
    assert functional.all_reduce(mine(1), "avg", world).item() == TOTAL / RANKS
    gathered = functional.all_gather_tensor(mine(1, 1), 1, world)
    assert gathered.device == GPU and gathered.tolist() == [SHARES]
    assert functional.reduce_scatter_tensor(mine(RANKS), "sum", 0, world).tolist() == [TOTAL]
    assert functional.all_to_all_single(mine(RANKS), None, None, world).tolist() == SHARES
    assert functional.broadcast(mine(1), 0, world).tolist() == [1]
    assert [each.item() for each in functional.all_reduce_coalesced([mine(1)] * 2, "max", world)] == [RANKS] * 2
    gathered = functional.all_gather_into_tensor_coalesced([mine(1)] * 2, world)
    assert [each.tolist() for each in gathered] == [SHARES] * 2


def case_gradients_through_collectives():
    from torch.distributed.nn.functional import all_gather

    tensor = mine(2).requires_grad_()
    (torch.cat(all_gather(tensor)) * (RANK + 1)).sum().backward()
    (functional.all_gather_tensor_autograd(tensor, 0, dist.group.WORLD) * (RANK + 1)).sum().backward()
    assert tensor.grad.tolist() == [2 * TOTAL] * 2
