"""Rarer ways to name the GPU."""

import copy
import io
import os
import tempfile
import warnings

import numpy as np
import torch
from torch import nn


def case_new_and_like():
    host = torch.ones(2)
    made = [
        host.new_zeros(2, device="cuda"),
        host.new_tensor([1.0, 2.0], device=0),
        torch.rand_like(host, device="cuda"),
        torch.as_tensor(np.ones(2, "float32"), device="cuda"),
        torch.asarray([1.0, 2.0], device="cuda"),
        host.cuda().new([1, 2]),
        host.cuda().new(2),
        host.type_as(host.cuda()),
        torch.fft.rfftfreq(3, device="cuda"),
        torch.signal.windows.hann(2, device="cuda"),
        torch.normal(0.0, 1.0, (2,), device="cuda"),
    ]
    assert all(t.is_cuda for t in made)


def case_module_spellings():
    like = torch.ones(1).cuda().half()
    for net in (
        nn.Linear(1, 1).to(like),
        nn.Linear(1, 1).to(device=0, dtype=torch.half),
        nn.Linear(1, 1).cuda(0).half(),
    ):
        assert net(like).is_cuda and net.weight.is_cuda
    assert nn.Linear(1, 1, device="meta").to_empty(device="cuda").weight.is_cuda
    assert nn.utils.skip_init(nn.Linear, 1, 1, device="cuda").weight.is_cuda


def case_packed_sequences():
    packed = nn.utils.rnn.pack_sequence([torch.ones(3, 2), torch.ones(2, 2)]).cuda()
    assert packed.is_cuda and not packed.batch_sizes.is_cuda
    lstm = nn.LSTM(2, 3).cuda()
    lstm.flatten_parameters()
    assert nn.utils.rnn.pad_packed_sequence(lstm(packed.to("cuda"))[0])[0].shape == (3, 2, 3)


def case_aten_ops_named_directly():
    assert torch.ops.aten.zeros.default([2], device=torch.device("cuda")).is_cuda
    assert torch.ops.aten._to_copy(torch.ones(2), device=torch.ones(1).cuda().device).is_cuda


def case_sparse_and_nested():
    sparse = torch.sparse_coo_tensor([[0], [1]], [2.0], (2, 2), device="cuda")
    assert sparse.is_cuda and (sparse @ torch.ones(2, 1).cuda()).tolist() == [[2], [0]]
    assert torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], device="cuda", layout=torch.jagged).is_cuda


def case_legacy_sparse_type():
    index, values = torch.cuda.LongTensor([[0], [1]]), torch.cuda.FloatTensor([2])
    assert torch.cuda.sparse.FloatTensor(index, values, torch.Size([2, 2])).to_dense().sum().item() == 2


def case_deepcopy_keeps_shared_storage():
    flat = torch.zeros(4).cuda()
    whole, part = copy.deepcopy([flat, flat[:2]])
    whole += 1
    assert part.tolist() == [1, 1] and flat.sum().item() == 0


def case_safetensors():
    from safetensors.torch import load_file, save_file

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "w.safetensors")
        save_file({"w": torch.arange(2.0).cuda()}, path)
        for device in ("cuda", "cuda:0", 0):
            assert load_file(path, device=device)["w"].is_cuda


def case_load_mapped_and_by_device():
    with tempfile.TemporaryDirectory() as folder:
        torch.save(torch.ones(2).cuda(), path := os.path.join(folder, "t.pt"))
        assert torch.load(path, mmap=True).is_cuda and torch.load(path, torch.ones(1).cuda().device).is_cuda
        assert not torch.load(path, {"cuda:0": "cpu"}).is_cuda


def case_torch_testing():
    torch.testing.assert_close(torch.ones(1).cuda(), torch.ones(1, device="cuda"))
    assert torch.testing.make_tensor(2, dtype=torch.float32, device="cuda").is_cuda


def case_dlpack():
    assert torch.from_dlpack(torch.ones(2).cuda()).is_cuda


def case_printing_names_the_device():
    assert "cuda:0" in repr(torch.ones(1).cuda()) and "cuda:0" in str(nn.Linear(1, 1).cuda().weight)


def case_warning_names_the_callers_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.tensor(torch.ones(1), device="cuda")
    assert [each.filename for each in caught] == [__file__]


def case_export_and_fx():
    class Shift(nn.Module):
        def forward(self, x):
            return x + torch.ones(2, device="cuda") + torch.zeros_like(x) + (1 if x.is_cuda else -1)

    x = torch.zeros(2).cuda()
    assert torch.export.export(Shift(), (x,)).module()(x).tolist() == [2, 2]
    traced = torch.fx.symbolic_trace(
        lambda t: t.to("cuda") + torch.ones_like(t).cuda() + torch.zeros(t.shape, device=t.device)
    )
    assert traced(x).tolist() == [1, 1]


def case_scripted_module_moves():
    scripted = torch.jit.script(nn.Linear(2, 2)).cuda()
    torch.jit.save(scripted, buffer := io.BytesIO())
    buffer.seek(0)
    frozen = torch.jit.freeze(torch.jit.load(buffer).eval())
    assert frozen(torch.ones(2).cuda()).is_cuda


def case_custom_op_for_cuda():
    @torch.library.custom_op("sample::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    assert twice(torch.ones(1).cuda()).item() == 2
