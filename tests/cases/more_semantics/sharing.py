"""What shares memory, and what is a copy, after less common ways of making and moving tensors."""
import copy
import io
import pickle

import numpy as np
import torch
from torch import nn


def case_host_result_of_a_download_is_copied_back():
    host = (torch.ones(3, device="cuda") * 2).cpu() + 1
    host.cuda().zero_()
    assert host.tolist() == [3, 3, 3]


def case_chunks_of_a_result_stay_views_through_cuda():
    x = torch.arange(6.0, device="cuda") + 1
    for part in x.chunk(3):
        part.cuda().neg_()
    assert x.tolist() == [-1, -2, -3, -4, -5, -6]


def case_gpu_tensor_indexed_by_host_indices_is_on_gpu():
    picked = torch.arange(5.0, device="cuda")[torch.tensor([3, 1])]
    picked.cpu().zero_()
    picked.cuda().add_(1)
    assert picked.tolist() == [4, 2]


def case_host_scalar_times_gpu_tensor_is_on_gpu():
    y = torch.tensor(2.0) * torch.ones(2, device="cuda")
    assert y.is_cuda and y.cuda() is y


def case_host_scalar_parameter_gets_a_host_gradient():
    temperature = torch.tensor(2.0, requires_grad=True)
    (torch.ones(3, device="cuda") * temperature).sum().backward()
    kept = temperature.grad.cuda()
    temperature.grad.zero_()
    assert kept.item() == 3 and not temperature.grad.is_cuda


def case_copy_into_host_buffer_leaves_it_on_host():
    buffer = torch.empty(3)
    buffer.copy_(torch.ones(3, device="cuda"))
    uploaded = buffer.cuda()
    buffer.zero_()
    assert uploaded.tolist() == [1, 1, 1] and not buffer.is_cuda


def case_slice_assignment_leaves_the_target_on_host():
    results = torch.zeros(2, 2)
    results[0] = torch.ones(2, device="cuda")
    assert results.numpy().tolist() == [[1, 1], [0, 0]] and results.device.type == "cpu"


def case_packed_lengths_stay_on_host():
    packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 4, device="cuda"), [3, 2])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(packed)
    assert [t.is_cuda for t in (packed.data, packed.batch_sizes, padded, lengths)] == [True, False, True, False]


def case_new_tensor_of_a_result_copies_the_array():
    array = np.ones(2, np.float32)
    x = (torch.ones(1, device="cuda") + 1).new_tensor(array)
    array[:] = 0
    assert x.is_cuda and x.tolist() == [1, 1]


def case_like_factory_sent_to_host():
    x = torch.zeros_like(torch.ones(2, device="cuda") * 3, device="cpu")
    x.cuda().add_(1)
    assert x.numpy().tolist() == [0, 0]


def case_best_weights_kept_on_host_are_a_snapshot():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).cuda()
    best = {name: value.cpu() for name, value in model.state_dict().items()}
    model(torch.randn(4, 2, device="cuda"))
    assert best["1.num_batches_tracked"].item() == 0 and best["1.running_mean"].tolist() == [0, 0]


def case_optimizer_moments_offloaded_are_a_snapshot():
    w = nn.Parameter(torch.ones(2, device="cuda"))
    optimizer = torch.optim.Adam([w])
    w.grad = torch.ones_like(w)
    optimizer.step()
    kept = optimizer.state[w]["exp_avg"].cpu()
    optimizer.step()
    torch.testing.assert_close(kept, torch.full((2,), 0.1))
    assert not optimizer.state[w]["step"].is_cuda


def case_gradient_read_to_numpy_is_a_snapshot():
    layer = nn.Linear(2, 1).cuda()
    layer(torch.ones(1, 2, device="cuda")).backward()
    first = layer.weight.grad.cpu().numpy()
    layer(torch.ones(1, 2, device="cuda")).backward()
    assert first.tolist() == [[1, 1]]


def case_assigned_state_keeps_the_side_of_the_state():
    model = nn.Linear(2, 2).cuda()
    model.load_state_dict(nn.Linear(2, 2).state_dict(), assign=True)
    assert not model.weight.is_cuda


def case_swap_tensors_swaps_sides():
    host, gpu = torch.zeros(2), torch.ones(2, device="cuda")
    torch.utils.swap_tensors(host, gpu)
    assert host.is_cuda and not gpu.is_cuda and host.cuda() is host


def case_data_moved_to_host_and_back():
    w = nn.Parameter(torch.ones(2, device="cuda"))
    before = w.data
    w.data = w.data.cpu()
    w.data.mul_(3)
    assert before.tolist() == [1, 1] and not w.is_cuda
    w.data = w.data.cuda()
    assert w.is_cuda and w.tolist() == [3, 3]


def case_resized_empty_tensor_stays_on_gpu():
    out = torch.empty(0, device="cuda")
    torch.add(torch.ones(300, device="cuda"), 1, out=out)
    out.cpu().zero_()
    assert out.is_cuda and out.sum().item() == 600


def case_empty_selection_is_still_on_gpu():
    x = torch.ones(3, device="cuda")
    nothing = x[x > 5]
    assert nothing.is_cuda and nothing.sum().is_cuda and nothing.new_ones(2).is_cuda


def case_pickled_result_returns_to_gpu():
    loaded = pickle.loads(pickle.dumps({"gpu": torch.ones(2, device="cuda") * 2, "host": torch.ones(2) * 2}))
    assert loaded["gpu"].cuda() is loaded["gpu"] and loaded["host"].cpu() is loaded["host"]


def case_shallow_copy_shares_gpu_memory():
    x = torch.ones(2, device="cuda") * 2
    copy.copy(x).cuda().zero_()
    assert x.tolist() == [0, 0]


def case_foreach_results_are_on_gpu():
    results = torch._foreach_mul([torch.ones(2, device="cuda"), torch.ones(2)], 2)
    assert [r.is_cuda for r in results] == [True, False]


def case_tuple_results_are_on_gpu():
    x = torch.tensor([[2.0, 1], [1, 3]], device="cuda")
    results = [*x.sort(), *x.unique(return_counts=True), *torch.linalg.eigh(x), *x.nonzero(as_tuple=True)]
    assert all(r.cuda() is r for r in results)


def case_storage_moved_to_host_is_a_copy():
    x = torch.ones(4, device="cuda") * 2
    x.untyped_storage().cpu().fill_(0)
    assert x.tolist() == [2] * 4


def case_buffer_of_bytes_uploaded_is_a_copy():
    data = bytearray(b"\x01\x02")
    x = torch.frombuffer(data, dtype=torch.uint8).to("cuda", non_blocking=True)
    data[0] = 9
    assert x.tolist() == [1, 2]


def case_upload_in_inference_mode_is_a_copy():
    with torch.inference_mode():
        host = torch.ones(2) * 2
        gpu = host.cuda() * 1
        host.cuda().zero_()
        gpu.cuda().add_(1)
    assert host.tolist() == [2, 2] and gpu.tolist() == [3, 3]


def case_download_has_its_own_version_counter():
    x = torch.ones(2, device="cuda", requires_grad=True)
    y = x.exp()
    y.detach().cpu().zero_()
    y.sum().backward()
    torch.testing.assert_close(x.grad.cpu(), torch.ones(2).exp())


def case_upload_of_a_host_leaf_is_no_leaf():
    w = torch.ones(2, requires_grad=True)
    moved = w.cuda()
    moved.mul_(2).sum().backward()
    assert w.tolist() == [1, 1] and w.grad.tolist() == [2, 2] and not w.grad.is_cuda


def case_conjugate_view_downloads_its_values():
    z = torch.tensor([1 + 2j], device="cuda").conj()
    assert z.cpu().resolve_conj().numpy().tolist() == [1 - 2j] and z.imag.cpu().tolist() == [-2]


def case_mixed_checkpoint_loads_each_side():
    file = io.BytesIO()
    torch.save([torch.ones(2, device="cuda") + 1, torch.ones(2) + 1, torch.ones(2, device="cuda").double()], file)
    file.seek(0)
    assert [t.is_cuda for t in torch.load(file)] == [True, False, True]


def case_scripted_result_is_on_gpu():
    unit = torch.jit.CompilationUnit("def f(x):\n    return x * 2 + torch.ones_like(x), torch.ones(2)\n")
    gpu, host = unit.f(torch.ones(2, device="cuda"))
    assert gpu.cuda() is gpu and host.cpu() is host


def case_per_sample_gradients_are_on_gpu():
    grads = torch.func.vmap(torch.func.grad(lambda x: x.square().sum()))(torch.ones(3, 2, device="cuda"))
    grads.cpu().zero_()
    assert grads.cuda() is grads and grads.sum().item() == 12


def case_move_inside_a_function_transform():
    weights = torch.tensor([1.0, 2.0])
    grad = torch.func.grad(lambda x: (x.cuda() * weights.to(x.device)).sum().cpu())(torch.ones(2, device="cuda"))
    assert grad.is_cuda and grad.tolist() == [1, 2]
