"""Finding the tensors among an op's nested arguments or results."""

from typing import Any

import torch

from torchport.compat.private_names import tree_leaves


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
