"""Each kind of error that torchport recognises by its text is provoked here, so a reworded one shows."""

import platform

import pytest
import torch
import torch.nn.functional as F

from torchport.backends.mps.errors import ERRORS, is_error


def ones(*shape, **options):
    return torch.ones(*shape, device="mps", **options)


def only(first, after_last, before_macos=None):
    """Marks for an error of some releases. Where this machine is not one of them, a simulated Mac is."""
    is_old_enough = before_macos is None or "" < platform.mac_ver()[0] < before_macos
    if first <= torch.__version__ < after_last and is_old_enough:
        return []
    macos = {"14": "13.5", "15": "14.5"}.get(before_macos)
    return [pytest.mark.sim_mps(torch=first, **{"macos": macos} if macos else {})]


def grid_sample(**options):
    return F.grid_sample(ones(1, 1, 2, 2), ones(1, 1, 1, 2), align_corners=False, **options)


def scatter_maximum():
    return ones(2).long().scatter_reduce(0, ones(1).long(), ones(1).long(), "amax")


def complex_eye():
    return torch.eye(2, dtype=torch.complex64).to("mps")


ALWAYS = []
CALLS = [
    ("float64", lambda: ones(1).double(), ALWAYS),
    ("float64", lambda: ones(1, dtype=torch.complex128), ALWAYS),
    ("float64", lambda: ones(1).to("cpu", torch.float64), only("2.15", "3")),
    ("float8", lambda: torch.ones(1).to(torch.float8_e4m3fn).to("mps").float(), only("2.9", "2.15")),
    ("dtype", lambda: torch.ones(1).to(torch.float8_e4m3fn).to("mps").float(), only("2.9", "2.15")),
    ("dimensions", lambda: ones([1] * 17), ALWAYS),
    ("mixed-devices", lambda: ones(2) + torch.ones(2), ALWAYS),
    ("mixed-devices", lambda: ones(2, 2) @ torch.ones(2, 2), ALWAYS),
    ("mixed-devices", lambda: F.embedding(torch.tensor([0]), ones(2, 2)), ALWAYS),
    ("bfloat16", lambda: ones(1, dtype=torch.bfloat16), only("2.4", "2.7", "14")),
    ("complex", lambda: torch.ones(1, dtype=torch.complex64).to("mps").exp(), only("2.4", "2.7", "14")),
    ("complex-linalg", lambda: torch.linalg.inv(complex_eye()), ALWAYS),
    ("complex-linalg", lambda: torch.linalg.lu_factor(complex_eye()), only("2.9", "2.15")),
    ("complex-linalg", lambda: torch.linalg.solve(complex_eye(), complex_eye()), only("2.9", "2.15")),
    ("complex-linalg", lambda: torch.linalg.solve_triangular(*[complex_eye()] * 2, upper=True), only("2.9", "2.15")),
    ("complex-linalg", lambda: torch.cholesky_inverse(complex_eye()), only("2.11", "3")),
    ("complex-linalg", lambda: torch.linalg.qr(complex_eye()), only("2.13", "2.14")),
    ("complex-op", lambda: complex_eye().repeat(2, 1), only("2.9", "2.12")),
    ("complex-op", lambda: complex_eye().gather(0, ones(1, 2).long()), only("2.9", "2.12")),
    ("complex-op", lambda: complex_eye().scatter(0, ones(1, 2).long(), complex_eye()), only("2.9", "2.12")),
    ("complex-op", lambda: complex_eye().index_fill_(0, ones(1).long(), 2), only("2.9", "2.12")),
    ("complex-op", lambda: complex_eye().cumsum(0), only("2.9", "2.12")),
    ("complex-op", lambda: torch.linalg.vector_norm(complex_eye()), only("2.9", "2.12")),
    ("compressed-sparse", lambda: ones(2, 2).to_sparse_csr(), ALWAYS),
    ("compressed-sparse", lambda: torch.ones(2, 2).to_sparse_csr().to("mps"), ALWAYS),
    ("compressed-sparse", lambda: torch.empty(2, 2, layout=torch.sparse_csr, device="mps"), ALWAYS),
    ("quantized", lambda: torch.quantize_per_tensor(ones(2), 0.1, 0, torch.qint8), ALWAYS),
    ("quantized", lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8).to("mps"), ALWAYS),
    ("nested", lambda: torch.nested.nested_tensor([ones(2), ones(3)]), ALWAYS),
    ("missing-op", lambda: ones(2).mode(), ALWAYS),
    ("adaptive-pool", lambda: F.adaptive_avg_pool2d(ones(1, 5, 5), 2), only("2.9", "2.16")),
    ("long-convolution", lambda: F.conv1d(ones(1, 1, 65537), ones(1, 1, 1)), only("2.9", "3", "15")),
    ("transposed-convolution-3d", lambda: F.conv_transpose3d(*[ones([1] * 5).half()] * 2), ALWAYS),
    ("transposed-convolution-3d", lambda: F.conv_transpose3d(*[ones([1] * 5)] * 2), only("2.4", "2.7")),
    (
        "attention-dropout",
        lambda: torch.ops.aten._scaled_dot_product_attention_math_for_mps(*[ones(1, 1, 2, 8)] * 3, dropout_p=0.1),
        only("2.13", "2.16"),
    ),
    ("lstm-projections", lambda: torch.nn.LSTM(2, 3, proj_size=1).to("mps")(ones(1, 2)), ALWAYS),
    ("grid-sample", lambda: grid_sample(padding_mode="border"), only("2.9", "2.10")),
    ("grid-sample", lambda: grid_sample(mode="bicubic"), only("2.9", "2.10")),
    (
        "grid-sample",
        lambda: F.grid_sample(ones(1, 1, 2, 2, 2), ones(1, 1, 1, 1, 3), "nearest", align_corners=False),
        only("2.9", "2.13"),
    ),
    ("integer-linear", lambda: F.linear(ones(2).long(), ones(2, 2).long()), ALWAYS),
    ("integer-linear", lambda: F.linear(ones(2), ones(2, 2).char()), ALWAYS),
    ("integer-product", lambda: ones(2, 2).int() @ ones(2, 2).int(), only("2.4", "2.7")),
    ("integer-product", lambda: ones(1, 2, 2).int().bmm(ones(1, 2, 2).int()), only("2.4", "2.7")),
    ("integer-product", lambda: ones(2).long().dot(ones(2).long()), only("2.4", "2.7")),
    (
        "int64-index-reduce",
        lambda: ones(2).long().index_reduce(0, ones(1).long(), ones(1).long(), "amax"),
        only("2.13", "3"),
    ),
    ("int64-scatter-reduce", scatter_maximum, only("2.13", "2.15", "15")),
    ("matrix-exp", lambda: torch.linalg.matrix_exp(ones(2, 2)), only("2.14", "3", "15")),
    ("fft", lambda: torch.fft.rfft(ones(4)), only("2.4", "2.7", "14")),
    ("fft", lambda: torch.fft.rfftn(ones([2] * 5)), only("2.14", "2.16")),
    ("mode-out", lambda: torch.mode(ones(2), 0, out=(ones([]), ones([]).long())), ALWAYS),
    ("storage-resize", lambda: ones(2).untyped_storage().resize_(100), ALWAYS),
    ("buffer-size", lambda: torch.empty(1 << 40, device="mps"), ALWAYS),
    ("out-of-memory", lambda: torch.empty(1 << 40, device="mps"), ALWAYS),
    ("out-of-memory", lambda: torch.empty(1 << 60), ALWAYS),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind, call", [pytest.param(kind, call, marks=marks, id=kind) for kind, call, marks in CALLS])
def test_the_error_is_recognised(kind, call):
    with pytest.raises((RuntimeError, TypeError)) as caught:
        call()
    assert is_error(caught.value, kind), caught.value


def test_every_kind_is_provoked():
    assert {kind for kind, _, _ in CALLS} == set(ERRORS)


@pytest.mark.parametrize(
    "text", ["FFT size must be positive", "negative padding is not supported", "my MPS model needs float64 inputs"]
)
def test_an_error_that_only_shares_some_words_is_not(text):
    assert not is_error(RuntimeError(text), *ERRORS)
