import copy

import pytest
import torch
from torch.testing import assert_close


@pytest.mark.parametrize("beta1", [0.9, 0.0])
def test_it_follows_the_definition_and_resumes(target, beta1):
    from adam_atan2 import AdamATan2

    grads = torch.tensor([[0.5, 0.0, 1e-9], [-2.0, 0.0, 3e-9], [0.1, 0.0, 0.0]], dtype=torch.float64)
    weight, want, mean, square = torch.nn.Parameter(torch.ones(3, device="cuda")), 1, 0, 0
    optimizer = AdamATan2([weight], 0.1, (beta1, 0.95), 0.2)
    for step, grad in enumerate(grads, 1):
        weight.grad = grad.float().cuda()
        optimizer.step()
        saved, optimizer = copy.deepcopy(optimizer.state_dict()), AdamATan2([weight])
        optimizer.load_state_dict(saved)
        mean, square = beta1 * mean + (1 - beta1) * grad, 0.95 * square + 0.05 * grad**2
        want = want * 0.98 - 0.1 / (1 - beta1**step) * torch.atan2(mean, (square / (1 - 0.95**step)).sqrt())
    assert_close(weight.detach().cpu(), want.float())
    with pytest.raises(ValueError, match=r"betas must be in \[0, 1\)"):
        AdamATan2([weight], betas=(1, 0.5))
