import numpy as np
import pytest
import torch

import torchport

VALUES = [[0.0, 1.5], [-2.0, 0.0]]
KINDS = {
    "grad": lambda x: x.requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "bfloat16": lambda x: x.bfloat16(),
    "float8": lambda x: x.to(torch.float8_e4m3fn),
    "coo": lambda x: x.to_sparse(),
    "csr": lambda x: x.to_sparse_csr(),
    "sparse bfloat16": lambda x: x.bfloat16().to_sparse(),
    "negated view": lambda x: (-1j * x).conj().imag,
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.5, 0, torch.qint8),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_values_survive(kind):
    array = torchport.to_numpy(KINDS[kind](torch.tensor(VALUES)))
    assert array.dtype == np.float32 and array.tolist() == VALUES


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex128", "int8", "uint16", "bool"])
def test_a_dtype_that_numpy_has_is_kept(dtype):
    assert torchport.to_numpy(torch.ones(1, dtype=getattr(torch, dtype))).dtype == dtype


def test_conjugates_are_resolved():
    assert torchport.to_numpy(torch.tensor([1 + 2j]).conj()).tolist() == [1 - 2j]


def test_a_nested_tensor_becomes_a_list():
    nested = torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)], layout=torch.jagged)
    assert [part.tolist() for part in torchport.to_numpy(nested)] == [[1], [0, 0]]


def test_a_meta_tensor_is_named():
    with pytest.raises(torchport.TorchportError, match=r"at \['w'\] is on the meta device"):
        torchport.to_numpy({"w": torch.ones(1, device="meta")})
