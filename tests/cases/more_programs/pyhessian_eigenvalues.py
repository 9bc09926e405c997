# needs: pyhessian==0.1
"""Hessian-vector products by double backward, with the package's default of cuda=True."""
import torch
from pyhessian import hessian

torch.manual_seed(0)
x, y = torch.randn(64, 4) * torch.tensor([3.0, 1, 1, 1]), torch.randn(64, 1)
model = torch.nn.Linear(4, 1, bias=False).cuda()
curvature = hessian(model, torch.nn.MSELoss(), data=(x, y))
exact = torch.linalg.eigvalsh(2 * x.T @ x / 64)
(top,), ((direction,),) = curvature.eigenvalues(tol=1e-6)
assert abs(top - exact[-1]) < 1e-2 and direction.is_cuda
estimates = curvature.trace(tol=0)
assert abs(sum(estimates) / len(estimates) / exact.sum() - 1) < 0.1
print("OK")
