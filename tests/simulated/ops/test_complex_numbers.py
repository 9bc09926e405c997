"""Complex numbers in the kernels that refuse them, with gradients."""

import pytest
import torch
from torch import linalg

from torchport.compat.schemas import tensors_in

mac = pytest.mark.sim_mps
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def positive(a):
    return a @ a.mH + torch.eye(3, device=a.device)


def rows(a):
    return torch.tensor([2, 0, 1], device=a.device)


LINEAR_ALGEBRA = {
    "inv": linalg.inv,
    "inv of a conjugate": lambda a: linalg.inv(a.mH),
    "matrix_power": lambda a: linalg.matrix_power(a, -2),
    "lu_factor_ex": linalg.lu_factor_ex,
    "lu": linalg.lu,
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor_ex(a)[:2], a.conj(), adjoint=True),
    "lu_factor": linalg.lu_factor,
    "solve": lambda a: linalg.solve(a, a[0].conj()),
    "solve from the right": lambda a: linalg.solve(a, a.flip(1), left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a.mH.triu(), a, upper=True),
    "triangular_solve": lambda a: torch.triangular_solve(a.flip(1), a.triu())[0],
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "qr": linalg.qr,
    "cholesky": lambda a: linalg.cholesky(positive(a)),
    "cholesky_solve": lambda a: torch.cholesky_solve(a, linalg.cholesky(positive(a))),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(linalg.cholesky(positive(a))),
}
FREQUENT = {
    "repeat": lambda a: a.conj().repeat(2, 1, 2, 1),
    "gather": lambda a: a.gather(2, rows(a).expand(2, 3, 3)),
    "scatter": lambda a: a.scatter(2, rows(a).expand(2, 3, 3), a * 2),
    "scatter_add_": lambda a: a.clone().scatter_add_(2, rows(a).expand(2, 3, 3), a),
    "index_fill": lambda a: a.index_fill(1, rows(a)[:1], 2j),
    "cumsum": lambda a: a.cumsum(1),
    "cumprod": lambda a: a.cumprod(1),
    "norm": lambda a: (a.norm(), linalg.vector_norm(a, 1, 2), linalg.matrix_norm(a)),
}


def results_and_gradient(function, values, device):
    leaf = values.to(device, copy=True).requires_grad_()
    results = list(tensors_in(function(leaf)))
    assert all(each.device.type == device for each in results)
    sum(each.sin().real.sum() for each in results if each.requires_grad).backward()
    return [each.detach().cpu() for each in (*results, leaf.grad)]


def check_all(functions):
    values = torch.randn(2, 3, 3, dtype=torch.complex64) / 4 + torch.eye(3)
    found, expected = (
        {name: results_and_gradient(function, values, device) for name, function in functions.items()}
        for device in ("mps", "cpu")
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def releases(*names):
    return pytest.mark.parametrize("release", [pytest.param(name, marks=mac(torch=name)) for name in names])


@releases("2.9", "2.11", "2.13", "2.14", "2.16")
def test_linear_algebra(release, runtime):
    check_all(LINEAR_ALGEBRA)


@releases("2.9", "2.11")
def test_frequent_ops_of_older_releases(release, round_trips):
    check_all(FREQUENT)
    assert "aten::gather (complex)" in round_trips() and "aten::repeat (complex)" not in round_trips()


@mac(torch="2.13")
def test_frequent_ops_have_no_guard_on_later_releases(runtime):
    before = torch._C._dispatch_dump("aten::gather")
    torch.ones(1, device="mps")
    assert torch._C._dispatch_dump("aten::gather") == before


@mac(torch="2.15")
def test_what_the_device_can_do_stays_on_it(round_trips):
    check_all({name: LINEAR_ALGEBRA[name] for name in ("cholesky", "solve", "solve_triangular")})
    linalg.inv(torch.eye(2, device="mps"))
    assert round_trips() == []


@releases("2.9", "2.13")
def test_real_matrices_have_gradients_too(release, runtime):
    values = torch.randn(2, 3, 3) / 4 + torch.eye(3)
    for name in ("lu_factor", "solve", "det"):
        found, expected = (results_and_gradient(LINEAR_ALGEBRA[name], values, device) for device in ("mps", "cpu"))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_out_arguments_and_errors(round_trips):
    matrix = torch.tensor([[2j, 0], [0, 4]], device="mps")
    out = matrix.new_empty(0)
    assert linalg.inv(matrix, out=out) is out and out.tolist() == [[-0.5j, 0], [0, 0.25]]
    assert len(round_trips()) == 1
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(matrix * 0)
