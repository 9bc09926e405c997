"""The limits of kernels that depend on the release, each with its hazard on and off."""

import pytest
import torch
import torch.nn.functional as F

mac = pytest.mark.sim_mps


def matrix():
    return torch.tensor([[4, 2 - 2j], [2 + 2j, 11]], device="mps")


def nearest():
    image, grid = torch.ones(1, 1, 2, 2, 2, device="mps"), torch.zeros(1, 1, 1, 1, 3, device="mps")
    return F.grid_sample(image, grid, "nearest", align_corners=False)


REFUSED = [
    ("complex-linalg", "2.13", lambda: matrix().inverse(), "not supported for complex types"),
    ("complex-linalg", "2.13", lambda: matrix().det(), "doesn't support complex types"),
    ("complex-linalg", "2.13", lambda: torch.linalg.solve(matrix(), matrix()), "only supports floats"),
    ("complex-ops", "2.11", lambda: matrix().repeat(2, 2), "Not supported for complex yet"),
    ("grid-sample-3d", "2.11", nearest, "Unsupported Nearest interpolation"),
]


@pytest.mark.parametrize(
    "call, text", [pytest.param(call, text, marks=mac(torch=release)) for _, release, call, text in REFUSED]
)
def test_a_call_is_refused(call, text):
    with pytest.raises(RuntimeError, match=text):
        call()


@pytest.mark.parametrize(
    "call", [pytest.param(call, marks=mac(torch=release, no_hazards=[name])) for name, release, call, _ in REFUSED]
)
def test_without_its_hazard_it_is_computed(call):
    assert call().cpu().isfinite().all()


@mac(torch="2.15")
def test_a_later_release_lifts_the_limits():
    torch.testing.assert_close(matrix().det().cpu(), torch.tensor(36 + 0j))
    assert matrix().repeat(2, 2).shape == (4, 4) and nearest().item() == 1


@pytest.mark.parametrize(
    "is_right",
    [
        pytest.param(False, marks=mac(torch="2.13")),
        pytest.param(True, marks=mac(torch="2.13", no_hazards=["complex-linalg"])),
        pytest.param(True, marks=mac(torch="2.14")),
    ],
)
def test_complex_cholesky_is_silently_wrong_before_2_14(is_right):
    assert torch.linalg.cholesky(matrix()).cpu().allclose(torch.tensor([[2, 0], [1 + 1j, 3]])) == is_right


@mac(torch="2.9")
def test_torch_2_9_lacks_lu_solve_whichever_release_is_installed():
    eye = torch.eye(2, device="mps")
    with pytest.raises(NotImplementedError, match="aten::linalg_lu_solve.out"):
        torch.linalg.lu_solve(*torch.linalg.lu_factor(eye), eye)


@mac(torch="2.11")
def test_integer_histc_is_refused_in_a_macs_words():
    with pytest.raises(NotImplementedError, match="\"histogram_mps\" not implemented for 'Int'"):
        torch.ones(2, dtype=torch.int32, device="mps").histc()


@pytest.mark.parametrize(
    "counts", [pytest.param([2], marks=mac(torch="2.15")), pytest.param([3.0], marks=mac(torch="2.16"))]
)
def test_bincount_cuts_bfloat16_weights_to_integers_before_2_16(counts):
    bins = torch.zeros(2, dtype=torch.int64, device="mps")
    assert bins.bincount(torch.full((2,), 1.5, dtype=torch.bfloat16, device="mps")).tolist() == counts


@pytest.mark.parametrize("position, name", [(0, "inputs"), (1, "weights"), (2, "bias")])
def test_linear_names_the_integer_operand(position, name):
    operands = [torch.ones(shape, device="mps") for shape in ((1, 2), (2, 2), (2,))]
    operands[position] = operands[position].char()
    with pytest.raises(RuntimeError, match=f"linear for non-float {name}"):
        F.linear(*operands)
