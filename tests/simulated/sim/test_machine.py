"""What holds for the simulator and need not for a Mac. The rest is in tests/contract."""

import concurrent.futures
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from torchport import TorchportError


def test_empty_holds_garbage():
    assert torch.empty(1000, device="mps").isnan().all()
    assert torch.empty_like(torch.ones(3, 2, dtype=torch.int64, device="mps").t()).min() > 1 << 40


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(64 << 20, device="mps"),
        lambda: torch.ones(64 << 20).to("mps"),
        lambda: torch.ones(1, device="mps").expand(64 << 20) + 1,
        lambda: torch.ones(1, device="mps").expand(3 << 30) + 1,  # refused before the host is asked for 12 GiB
        lambda: torch.add(torch.ones(1, device="mps").expand(64 << 20), 1, out=torch.empty(0, device="mps")),
        lambda: torch.empty(0, device="mps").resize_(64 << 20),
    ],
)
@pytest.mark.sim_mps(memory="200MB", no_hazards=["buffer-limit"])
def test_out_of_memory(allocate):
    before = torch.mps.current_allocated_memory()
    with pytest.raises(RuntimeError, match=r"MPS backend out of memory \(.*max allowed: 200.00 MiB\)") as caught:
        allocate()
    assert caught.type is RuntimeError
    del caught
    assert torch.mps.current_allocated_memory() <= before + 1024


@pytest.mark.sim_mps(memory="200MB", no_hazards=["buffer-limit"])
def test_the_memory_fraction_moves_the_limit():
    assert torch.mps.recommended_max_memory() == 200 << 20
    torch.mps.set_per_process_memory_fraction(0.01)
    with pytest.raises(RuntimeError, match="max allowed: 2.00 MiB"):
        torch.empty(1 << 20, device="mps")
    torch.mps.set_per_process_memory_fraction(0.0)
    assert torch.empty(64 << 20, device="mps").is_mps
    torch.mps.empty_cache()
    assert torch.mps.driver_allocated_memory() == torch.mps.current_allocated_memory()


@pytest.mark.sim_mps(torch="2.13")
def test_a_download_cannot_cast_to_float64():
    with pytest.raises(TypeError, match="doesn't support float64"):
        torch.ones(1, device="mps").to("cpu", torch.float64)


def test_float8_can_be_stored():
    weights = torch.tensor([0.5, 2]).to(torch.float8_e5m2)
    assert weights.to("mps").clone().cpu().float().tolist() == [0.5, 2]


@pytest.mark.sim_mps(torch="2.15")
def test_one_kind_of_float8_has_some_kernels():
    weights = torch.tensor([0.5, 2], device="mps").to(torch.float8_e4m3fn)
    assert torch.cat([weights, weights]).to("cpu", torch.float32).tolist() == [0.5, 2, 0.5, 2]
    with pytest.raises(TypeError, match="Float8_e4m3fn"):
        weights.mul(weights)
    with pytest.raises(RuntimeError, match="Undefined type Float8_e5m2"):
        weights.to(torch.float8_e5m2)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="mps has the op from torch 2.16 on")
def test_scaled_grouped_products_say_that_they_need_a_mac():
    matrices = torch.ones(2, 16, 16, device="mps").to(torch.float8_e4m3fn)
    scale = torch.ones(2, 16, device="mps"), F.ScalingType.RowWise
    with pytest.raises(TorchportError, match="lacks scaled_grouped_mm"):
        F.scaled_grouped_mm(matrices, matrices.mT, *scale, *scale)


def test_training_gives_the_cpus_bits():
    def train(device):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(1, 2, 3), torch.nn.MaxPool2d(2), torch.nn.Flatten(), torch.nn.Linear(18, 3)
        model, images = torch.nn.Sequential(*layers).to(device), torch.randn(4, 1, 8, 8).to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(5):
            F.cross_entropy(model(images), torch.tensor([0, 1, 2, 0], device=device)).backward()
            optimizer.step()
        return [parameter.tolist() for parameter in model.parameters()]

    assert train("mps") == train("cpu")


def test_lstm_dropout_has_the_gradient_of_its_own_mask():
    torch.manual_seed(0)
    lstm, data = torch.nn.LSTM(2, 8, 2, dropout=0.5).to("mps"), torch.randn(3, 2, 2, device="mps", requires_grad=True)

    def loss(data):
        torch.mps.manual_seed(1)
        return lstm(data)[0].sum()

    step = torch.randn_like(data) * 0.01
    slope = (torch.autograd.grad(loss(data), data)[0] * step).sum()
    assert slope.item() == pytest.approx(((loss(data + step) - loss(data - step)) / 2).item(), rel=0.02)


def test_int4_products():
    levels, data = torch.randint(16, (8, 64)), torch.randn(3, 64)
    scales_and_zeros = torch.rand(2, 8, 2)
    packed = torch._convert_weight_to_int4pack((levels[:, ::2] * 16 + levels[:, 1::2]).to("mps", torch.uint8), 2)
    scales, zeros = scales_and_zeros.repeat_interleave(32, 0).permute(2, 1, 0)
    actual = torch._weight_int4pack_mm(data.to("mps"), packed, 32, scales_and_zeros.to("mps"))
    torch.testing.assert_close(actual.cpu(), data @ ((levels - 8) * scales + zeros).t(), atol=1e-4, rtol=1e-4)


def test_the_insides_of_kernels_are_hidden():
    class Record(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            functions.append(function)
            return function(*args, **kwargs or {})

    functions, image = [], torch.ones(1, 1, 4, 4, device="mps")
    with torch.profiler.profile() as profile, Record():
        torch.conv2d(image, image)
        F.linear(image, image[0, 0])
    assert functions == [torch.conv2d, torch.Tensor.__getitem__, F.linear]
    names = {event.name for event in profile.events()}
    assert "aten::_mps_convolution" in names
    assert not [name for name in names if "mkldnn" in name or "slow_conv" in name or "mm" in name]


@pytest.mark.sim_mps(no_hazards=["threads"])
def test_threads_share_weights():
    weight = torch.eye(8, device="mps")

    def work(value):
        data = torch.full((8, 8), float(value), device="mps", requires_grad=True)
        for _ in range(100):
            F.linear(data, weight).square().sum().backward()
        return data.grad[0, 0].item()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [200 * value for value in range(8)]


@pytest.mark.filterwarnings("ignore")
def test_forked_workers_feed_the_device_but_cannot_send_its_tensors():
    torch.ones(1, device="mps", requires_grad=True).sum().backward()
    loader = torch.utils.data.DataLoader(
        range(4), batch_size=2, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    )
    assert [batch.to("mps").sum().item() for batch in loader] == [1, 5]
    with pytest.raises(RuntimeError, match="only available on CPU"):
        ForkingPickler.dumps(torch.ones(1, device="mps"))


def test_shaders_say_that_they_need_a_mac():
    with pytest.raises(TorchportError, match=r"no Metal.*test_machine.py"):
        torch.mps.compile_shader("kernel void nothing() {}")
