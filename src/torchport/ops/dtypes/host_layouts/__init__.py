"""Layouts that the device cannot hold, which stay on the host."""

import torch

COMPRESSED_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
