import copy
import io
import pickle
import threading

import pytest
import torch


def test_every_way_of_asking_finds_the_device():
    assert torch.backends.mps.is_built() and torch.mps.is_available() and torch.mps.device_count() == 1
    assert torch.accelerator.current_accelerator().type == "mps" and torch.accelerator.device_count() == 1
    assert torch.get_device_module("mps") is torch.mps
    assert torch.backends.mps.get_name().startswith("Apple")
    assert torch.backends.mps.is_macos_or_newer(14, 0)
    assert torch.ones(1).to(0).device == torch.device("mps:0")


def test_tensors_are_plain():
    tensor = torch.ones(2, device="mps") + 1
    assert type(tensor) is torch.Tensor and tensor.is_mps and tensor.type() == "torch.mps.FloatTensor"
    assert repr(tensor) == "tensor([2., 2.], device='mps:0')"
    assert tensor.untyped_storage().device == tensor.device == torch.device("mps:0")


def test_transfers_copy_and_keep_strides():
    host = torch.arange(6.0).view(2, 3).t()
    device = host.to("mps")
    back = device.cpu()
    host.zero_()
    device.add_(1)
    assert device.stride() == back.stride() == (1, 3)
    assert back.tolist() == [[0, 3], [1, 4], [2, 5]] and device.tolist() == [[1, 4], [2, 5], [3, 6]]


def test_views_follow_an_output_that_grows():
    out = torch.zeros(1, device="mps")
    view = out[:]
    torch.add(torch.ones(1000, device="mps"), 2, out=out.resize_(0))
    assert out.tolist() == [3] * 1000 and view.tolist() == [3]


def test_overlapping_writes_are_caught():
    tensor = torch.ones(4, device="mps")
    with pytest.raises(RuntimeError, match="single memory location"):
        tensor[1:].add_(tensor[:-1])


def test_lazy_conjugates_are_honoured():
    tensor = torch.tensor([1 + 2j], device="mps")
    assert tensor.conj().cpu().tolist() == [1 - 2j] and (tensor.conj() * 1j).tolist() == [2 + 1j]


def test_saving_loading_and_copying():
    base = torch.arange(6.0, device="mps")
    file = io.BytesIO()
    torch.save([base, base[2:]], file)
    whole, tail = torch.load(io.BytesIO(file.getvalue()))
    whole.add_(1)
    assert tail.is_mps and tail.tolist() == [3, 4, 5, 6]
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].is_cpu
    for twin in (copy.deepcopy(base), pickle.loads(pickle.dumps(base))):
        assert twin.is_mps and twin.tolist() == base.tolist() and twin.data_ptr() != base.data_ptr()


def test_storages():
    storage = torch.UntypedStorage(8, device="mps").fill_(1)
    assert storage.device.type == "mps" and storage.nbytes() == 8
    assert torch.empty(0, dtype=torch.int16, device="mps").set_(storage).tolist() == [257] * 4


def test_the_generator_is_its_own():
    host_state, state = torch.get_rng_state(), torch.mps.get_rng_state()

    def draw():
        ones = torch.ones(64, device="mps")
        return [torch.rand(8, device="mps").tolist(), torch.native_dropout(ones, 0.5, True)[0].tolist()]

    first, second = draw(), draw()
    torch.mps.set_rng_state(state)
    assert draw() == first and first[0] != second[0] and first[1] != second[1]
    assert torch.equal(torch.get_rng_state(), host_state)
    assert torch.rand(8).tolist() != first[0]


def test_a_private_generator():
    generators = [torch.Generator("mps").manual_seed(seed) for seed in (1, 1, 2)]
    first, same, other = (torch.randn(4, device="mps", generator=generator).tolist() for generator in generators)
    assert first == same != other and generators[0].device.type == "mps" and generators[2].initial_seed() == 2


@pytest.mark.parametrize("event", [torch.mps.Event, torch.Event])
def test_events_time_work(event):
    start, end = event(enable_timing=True), event(enable_timing=True)
    start.record()
    torch.ones(64, 64, device="mps").sin()
    end.record()
    torch.mps.synchronize()
    assert end.query() and start.elapsed_time(end) > 0


@pytest.mark.skipif(torch.__version__ < "2.15", reason="torch.mps has streams from torch 2.15 on")
def test_streams():
    side, default = torch.mps.Stream(), torch.mps.default_stream()
    assert isinstance(side, torch.Stream) and side.device.type == "mps" and default.stream_id == 0
    assert len({0, side.stream_id, torch.mps.Stream().stream_id}) == 3
    data = torch.ones(2, device="mps", requires_grad=True)
    torch.mps.synchronize()
    with torch.mps.stream(side):
        assert torch.mps.current_stream() == torch.accelerator.current_stream() == side
        total = (data * 3).sum()
        data.record_stream(side)
    side.synchronize()
    total.backward()
    assert torch.mps.current_stream() == default and data.grad.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="stream_id=33 not found"):
        torch.mps.Stream(stream_id=33)


def test_memory_is_counted():
    before = torch.mps.current_allocated_memory()
    tensor = torch.ones(1 << 20, device="mps")
    result, view = tensor * 2, tensor[1:]
    assert torch.mps.current_allocated_memory() - before == 8 << 20
    assert torch.mps.driver_allocated_memory() >= torch.mps.current_allocated_memory()
    del tensor, result, view
    torch.mps.synchronize()
    assert torch.mps.current_allocated_memory() == before


def test_autocast_and_gradient_scaling():
    layer = torch.nn.Linear(4, 1, device="mps")
    optimizer, scaler = torch.optim.SGD(layer.parameters(), lr=1), torch.amp.GradScaler("mps", init_scale=8.0)
    bias = layer.bias.item()
    with torch.autocast("mps"):
        output = layer(torch.ones(1, 4, device="mps"))
    scaler.scale(output.float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert output.dtype == torch.float16 and layer.bias.item() == pytest.approx(bias - 1)


def test_cpu_autocast_leaves_the_device_alone():
    image = torch.ones(1, 1, 4, 4, device="mps")
    with torch.autocast("cpu"):
        assert torch.nn.functional.linear(image, image[0, 0]).dtype == torch.conv2d(image, image).dtype == torch.float32


def test_sparse_coo():
    dense = torch.tensor([[0.0, 2], [3, 0]])
    sparse = dense.to_sparse().to("mps")
    sparse.values().mul_(2)
    assert sparse.is_mps and sparse.is_sparse and sparse.indices().is_mps
    assert torch.equal((sparse + sparse).coalesce().to_dense().cpu(), dense * 4)
    assert torch.equal(sparse.cpu().to_dense(), dense * 2)


def test_another_thread_can_use_the_device():
    results = []
    thread = threading.Thread(target=lambda: results.append((torch.ones(2, device="mps") * 3).tolist()))
    thread.start()
    thread.join()
    assert results == [[3, 3]]
