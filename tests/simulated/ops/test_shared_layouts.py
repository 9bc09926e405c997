"""A compressed sparse matrix shares memory with the tensors that it was built from, and with those that it gives."""

import pytest
import torch

pytestmark = [pytest.mark.usefixtures("on_mps"), pytest.mark.filterwarnings("ignore:Sparse")]


@pytest.fixture(params=["csr", "csc"])
def parts(request):
    starts, places = torch.arange(3, device="cuda"), torch.arange(2, device="cuda")
    values = torch.ones(2, device="cuda")
    return getattr(torch, f"sparse_{request.param}_tensor")(starts, places, values=values, size=(2, 2)), places, values


def test_matrix_follows_its_parts(parts):
    matrix, places, values = parts
    transposed = matrix.t()
    values.data.mul_(3)
    places.copy_(places.flip(0))
    assert matrix.to_dense().tolist() == transposed.to_dense().tolist() == [[0, 3], [3, 0]]


def test_parts_follow_the_matrix(parts):
    matrix, _, values = parts
    earlier, snapshot = matrix.values(), matrix.clone()
    matrix.detach().mul_(2)
    matrix.values()[0] += 1
    assert values.tolist() == earlier.tolist() == [3, 2] and snapshot.values().tolist() == [1, 1]


def test_converted_matrix_shares_what_it_gives():
    matrix = torch.eye(2, device="cuda").to_sparse_csr()
    values = matrix.values()
    torch.nn.functional.threshold(values, 2, 5, inplace=True)
    matrix.col_indices().zero_()
    assert matrix.cpu().to_dense().tolist() == [[5, 0], [5, 0]]
    assert matrix.neg_().values().tolist() == values.tolist() == [-5, -5]


def test_double_values_are_followed_and_get_gradients():
    index = torch.arange(3, device="cuda")
    values = torch.ones(2, dtype=torch.float64, device="cuda", requires_grad=True)
    matrix = torch.sparse_csr_tensor(index, index[:2], values, (2, 2))
    values.data /= 3
    assert matrix.to_dense().diagonal().tolist() == [1 / 3] * 2
    matrix.values().square().sum().backward()
    assert values.grad.tolist() == [2 / 3] * 2


def test_write_that_a_graph_could_not_replay_is_refused():
    matrix = torch.eye(2, device="cuda").to_sparse_csr().mul_(2)
    with pytest.raises(NotImplementedError, match="mul_ in a CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        matrix.mul_(2)
